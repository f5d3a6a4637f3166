"""Cross-validation of ANOVA-PLS, and the permutation test of Q² and the accuracy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Self

import numpy as np
import pandas as pd

from ascakit._checks import counted
from ascakit._groups import constant_within, first_rows, indicator, members_by_size, spans
from ascakit._linalg import column_squares, compressed, row_products, squared_norm, transposed
from ascakit._progress import ProgressOption
from ascakit._repetitions import repeated
from ascakit._result import Result, Section
from ascakit._tolerances import ROUNDING
from ascakit._types import Floats, Ints, Seed
from ascakit.design import Design
from ascakit.factorize import ASCAModel
from ascakit.factorize.effects import variables_of
from ascakit.inference.resampling.engine import Resampling, p_value
from ascakit.inference.resampling.redrawing import redraw
from ascakit.inference.uncertainty.fold_failure import fold_failure
from ascakit.inference.uncertainty.leave_one_out import (
    BATCH_ENTRIES,
    SAFE_SHARE,
    Downdates,
    downdating_pays,
    only_rescales,
)
from ascakit.inference.uncertainty.sampling_units import SamplingUnits
from ascakit.methods.anova_pls import LDA, PLS, AnovaPLS, Training, squares

_RIDGE = 1e-14  # of the trace; it lets rows repeat
_CHUNK_ENTRIES = 1 << 15
_LEAST_SHARING = 16
_CACHE_ENTRIES = 1 << 21

Rows = tuple[Floats, Floats]


def _centring_term(design: Design, terms: tuple[str, ...], units: SamplingUnits) -> str | None:
    """Find the finest random term that is left out whole, and within which the terms vary."""
    variables = variables_of(design, terms)
    levels = {
        name: design.levels(term.factors)
        for name, term in design.terms.items()
        if term.random and term.factors and not term.covariates
    }
    fitting = (
        name
        for name, codes in levels.items()
        if constant_within(units.of_sample, codes)
        and not constant_within(design.levels(variables), codes)
    )
    return max(fitting, key=lambda name: int(levels[name].max()), default=None)


@dataclass(frozen=True, eq=False)
class _Tally:
    """Sums over left-out rows. Leading axes are those of a stack of data sets.

    Attributes
    ----------
    rows : ndarray
    press : ndarray
        The prediction error sum of squares with 0, 1, ... components.
    predicted : ndarray or None
        Component counts x rows: the class of each.
    """

    rows: Ints
    press: Floats
    predicted: Ints | None

    @classmethod
    def gathered(cls, tallies: Iterable[Self]) -> Self:
        """Add up the folds, with the predictions in the order of the samples."""
        folds = list(tallies)
        rows, press = np.concatenate([t.rows for t in folds]), np.sum([t.press for t in folds], 0)
        order, classes = np.argsort(rows), [t.predicted for t in folds if t.predicted is not None]
        return cls(rows[order], press, np.concatenate(classes, -1)[..., order] if classes else None)

    def unstacked(self, rows: Ints) -> Self:
        """Add up a stack of folds of one data set, which left out these rows."""
        predicted = None if self.predicted is None else np.hstack([*self.predicted])
        return type(self)(rows, self.press.sum(axis=0), predicted)


@dataclass(frozen=True, eq=False)
class _Prediction:
    """What the folds of one cross-validation share.

    Attributes
    ----------
    count : int
        The number of components.
    classes : ndarray or None
        Each sample's class.
    groups : ndarray or None
        Each sample's subject or block, if a left-out one is centred on its own mean.
    cache_size : int
        How many entries of the folds' bases may be cached for another pass.
    """

    design: Design
    terms: tuple[str, ...]
    count: int
    classes: Ints | None
    groups: Ints | None
    cache_size: int
    _cache: dict[bytes, Training] = field(default_factory=dict)

    @cached_property
    def by_cell(self) -> Ints:
        """The rows in the order of their cells, so that folds of one kind have one design."""
        return np.argsort(self.design.space.cell, kind="stable")

    def folds(self, fold: Ints) -> list["_Fold"]:
        """Take each sample's fold. Folds of one kind come together."""
        stacks = members_by_size(fold[self.by_cell])
        folds = (_Fold(self, self.by_cell[places]) for stack in stacks for places in stack)
        return sorted(folds, key=lambda one: one.kind)

    def maps(self, fold: "_Fold") -> Training:
        """Return the maps of a fold's training rows. Keep the latest and as many as fit.

        With a covariate each fold has its own, and each has a row for every sample.
        """
        if (maps := self._cache.get(fold.kind)) is None:
            try:
                maps = Training.of(self.design, self.terms, fold.train)
            except ValueError as error:
                out = np.sort(fold.out)
                raise fold_failure(self.design, " + ".join(self.terms), out, error) from error
            cells, rank = maps.basis.shape
            if len(self._cache) * cells * rank > self.cache_size:
                with suppress(KeyError):  # another thread may have done it
                    self._cache.popitem()
            self._cache[fold.kind] = maps
        return maps


@dataclass(frozen=True, eq=False)
class _Fold:
    """The rows that are left out. Those that are trained on are listed only when needed."""

    job: _Prediction
    out: Ints

    @property
    def kind(self) -> bytes:
        """Is the same for folds that leave the same numbers in the cells."""
        return self.job.design.space.cell[self.out].tobytes()

    @property
    def train(self) -> Ints:
        """The other rows, in the order of their cells."""
        rows = self.job.by_cell
        return rows[~np.isin(rows, self.out)]

    def preprocessed(self, model: ASCAModel) -> tuple[Floats, Floats]:
        """Return the training and left-out rows, as the training rows alone say to treat them."""
        new, table = model.responses.take(self.out), model.design.table.iloc[self.out]
        train = self.train
        self.job.maps(self)  # explains a design that does not fit
        if model.responses.incomplete:
            trained = model.refit(train)
            # Zero is the training mean, which knows nothing of the sample's level.
            held_out = np.nan_to_num(trained.preprocessing.apply(new, table))
            return trained.decomposition.values(), held_out
        learned, values = model.pipeline.fit(model.responses.take(train), model.design.take(train))
        return values, learned.apply(new, table)

    def predict(
        self, train: Floats, out: Floats, summary: tuple[Ints, Floats] | None = None
    ) -> _Tally:
        """Fit the training rows, and judge the predictions of the others.

        `train` may be a shorter table with the same cross-products. `summary` then has, for each
        of its rows, a sample of the same cell, and the root of the count that it stands for.
        """
        job, maps, cell = self.job, self.job.maps(self), self.job.design.space.cell
        rows, weights = summary or (self.train, np.ones(train.shape[-2]))
        trained, left_out = cell[rows], cell[self.out]
        coordinates, predictors, root = maps.split(train, trained, weights[:, None])
        pls = PLS.fit(predictors, weights[:, None] * maps.effect_basis[trained] @ root, job.count)
        scores = pls.rotations @ transposed(out - maps.baseline[left_out] @ coordinates)
        if job.groups is not None:
            members = indicator(np.unique(job.groups[self.out], return_inverse=True)[1])
            scores = scores - (scores @ (members / members.sum(axis=0))) @ members.T
        targets = (maps.effect_basis[left_out] @ root)[..., None, :, :]
        fitted = (scores[..., None] * pls.target_loadings[..., None, :]).cumsum(axis=-3)
        press = np.concatenate([squares(targets), squares(targets - fitted)], axis=-1)
        if job.classes is None:
            return _Tally(self.out, press, None)
        present, codes = np.unique(job.classes[rows], return_inverse=True)
        lda = _summary_lda(pls.scores, codes, weights) if summary else LDA.fit(pls.scores, codes)
        return _Tally(self.out, press, present[lda.classify(scores)])


def _summary_lda(scores: Floats, classes: Ints, weights: Floats) -> LDA:
    """Fit an LDA to a few points with the class means and pooled covariance of a summary."""
    members = indicator(classes) * weights[:, None]
    sizes = np.square(members).sum(axis=0)
    means = scores @ (members / sizes)
    codes = np.r_[np.arange(len(sizes)), np.zeros(2 * len(classes), np.intp)]
    within = (scores - means @ members.T) * np.sqrt(len(codes) / (2 * sizes.sum()))
    points = np.concatenate([means, means[..., :1] + within, means[..., :1] - within], axis=-1)
    return replace(LDA.fit(points, codes), sizes=sizes)


def _weighted_products(values: Floats, weights: Floats) -> Floats:
    """Return ``values * weight @ values.T`` for each row of weights."""
    n_rows = len(values)
    if len(weights) < _LEAST_SHARING:
        return np.stack([row_products(values * np.sqrt(weight)) for weight in weights])
    products = np.zeros((n_rows, n_rows, len(weights)))
    for chunk in spans(values.shape[1], max(_CHUNK_ENTRIES // n_rows, 256)):
        part, weight = values[:, chunk].copy(), weights[:, chunk].T.copy()
        for row in range(n_rows):
            products[row, row:] += (part[row] * part[row:]) @ weight
    upper = products.transpose(2, 0, 1)
    return upper + np.triu(upper, 1).swapaxes(1, 2)


def _rescaled(values: Floats, power: float | Floats, folds: Sequence[_Fold]) -> Iterator[Rows]:
    """Scale centred, wide data by each fold's own standard deviations, and compress them."""
    total, apart = column_squares(values), []
    weights = np.empty((len(folds), len(total)))
    for weight, fold in zip(weights, folds, strict=True):
        out, train = values[fold.out], fold.train
        size = len(train)
        train_ss = total - column_squares(out) - np.square(out.sum(axis=0)) / size
        unsafe = np.flatnonzero(train_ss < SAFE_SHARE * total)
        # The centre of all rows may lie far from that of the training rows.
        shifted = values[:, unsafe] - values[train[0], unsafe]
        train_ss[unsafe] = size * shifted[train].var(axis=0)
        # A variable that is constant in the training rows counts for nothing.
        train_ss[train_ss <= ROUNDING**2 * total] = np.inf
        weight[:] = (total / train_ss * ((size - 1) / (len(values) - 1))) ** power
        apart.append(shifted * np.sqrt(weight[unsafe]))
        weight[unsafe] = 0
    for fold, shared, extra in zip(folds, _weighted_products(values, weights), apart, strict=True):
        # Only the training rows are factorised: a left-out outlier would drown them.
        train = fold.train
        products = (shared + extra @ extra.T)[train]
        inner = products[:, train]
        inner[np.diag_indices(len(inner))] += _RIDGE * inner.trace() or 1
        root = np.asarray(np.linalg.cholesky(inner))
        yield root, np.asarray(np.linalg.solve(root, products[:, fold.out])).T


def _chosen(values: Floats, folds: Sequence[_Fold]) -> Iterator[Rows]:
    return ((values[fold.train], values[fold.out]) for fold in folds)


def _stacked(
    rows_of: Callable[[Sequence[_Fold]], Iterator[Rows]], folds: Sequence[_Fold]
) -> _Tally:
    """Predict the folds of each kind as one stack of data sets."""
    tallies = []
    for _, group in groupby(zip(folds, rows_of(folds), strict=True), lambda pair: pair[0].kind):
        alike, rows = zip(*group, strict=True)
        tally = alike[0].predict(*map(np.stack, zip(*rows, strict=True)))
        tallies.append(tally.unstacked(np.concatenate([fold.out for fold in alike])))
    return _Tally.gathered(tallies)


def _refitted(model: ASCAModel, fold: _Fold) -> _Tally:
    return fold.predict(*fold.preprocessed(model))


def _without_preprocessing(values: Floats, fold: _Fold) -> _Tally:
    return fold.predict(values[..., fold.train, :], values[..., fold.out, :])


def _downdated(job: _Prediction, table: Downdates, rows: Ints) -> _Tally:
    """Predict each row of a batch from the cell means and the scatter of the others."""
    roots = np.sqrt(table.counts - (np.arange(len(table.counts)) == table.cell[rows[0]]))
    train = np.hstack([roots[:, None] * table.means_without(rows), table.roots_without(rows)])
    # The rows of the scatter have no weight in any cell.
    padding = 0, len(table.root)
    summary = np.pad(first_rows(table.cell), padding), np.pad(roots, padding)
    scales, fold = table.scales(rows), _Fold(job, rows[:1])
    return fold.predict(train * scales, table.values[rows, None] * scales, summary).unstacked(rows)


def _by_downdates(
    job: _Prediction,
    table: Downdates,
    otherwise: Callable[[_Fold], _Tally],
    progress: ProgressOption = False,
    executor: Executor | None = None,
) -> _Tally:
    work = partial(_downdated, job, table)
    unsafe = [otherwise(_Fold(job, row)) for row in np.flatnonzero(~table.safe)[:, None]]
    safe = repeated(work, table.batches(), "Batches of folds", progress, executor)
    return _Tally.gathered([*unsafe, *safe])


def _needs_refits(model: ASCAModel) -> bool:
    data = model.decomposition
    in_products = data.wide and data.residual_ss > SAFE_SHARE * data.total_ss
    return not only_rescales(model) or (bool(model.pipeline.scalings) and not in_products)


def _predict_folds(
    model: ASCAModel, folds: list[_Fold], progress: ProgressOption, executor: Executor | None
) -> _Tally:
    """Predict every fold's left-out rows.

    A centre that all rows share does no harm: it cancels with each fold's own intercept.
    """
    data, cell, refit = model.decomposition, model.design.space.cell, partial(_refitted, model)
    if only_rescales(model) and downdating_pays(data.shape, cell, len(folds)):
        table = Downdates.of(model.preprocessing.apply(model.responses), cell, data.scale_power)
        return _by_downdates(folds[0].job, table, refit, progress, executor)
    if _needs_refits(model):
        return _Tally.gathered(repeated(refit, folds, "Folds", progress, executor))
    if model.pipeline.scalings:
        rows_of = partial(_rescaled, model.preprocessing.apply(model.responses), data.scale_power)
    else:
        rows_of = partial(_chosen, compressed(data.values()))
    size = data.shape[0] * min(data.shape)
    batches = [folds[part] for part in spans(len(folds), max(BATCH_ENTRIES // size, 1))]
    work = partial(_stacked, rows_of)
    return _Tally.gathered(repeated(work, batches, "Batches of folds", progress, executor))


def _predict_draws(draws: Floats, folds: list[_Fold]) -> _Tally:
    """Predict every fold in each of a stack of tables, which need no more preprocessing."""
    job = folds[0].job
    if not downdating_pays(draws.shape, cell := job.design.space.cell, len(folds)):
        return _Tally.gathered(_without_preprocessing(draws, fold) for fold in folds)
    each = [
        _by_downdates(job, Downdates.of(y, cell, 0), partial(_without_preprocessing, y))
        for y in draws
    ]
    predicted = [tally.predicted for tally in each if tally.predicted is not None]
    press = np.stack([tally.press for tally in each])
    return _Tally(each[0].rows, press, np.stack(predicted) if predicted else None)


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Result):
    """How well ANOVA-PLS predicts samples that it never saw. :func:`cross_validate` makes one.

    Attributes
    ----------
    term : str
    table : DataFrame
        By component count: ``rmsep``, the cumulative ``q2``, ``q2_step`` for the last component
        alone, and ``accuracy`` as a share. With a test, also ``p_q2`` and ``p_accuracy``.
    confusion : DataFrame or None
        True classes x predicted classes, with all components. None for a covariate.
    predicted : DataFrame or None
        Samples x component counts: the class that each sample was given when it was left out.
    chance : float
        The accuracy of always naming the largest class.
    folds : Series
        The fold in which each sample was left out.
    scheme : str
        What was left out.
    p_value : float or None
        With a test, that of the best accuracy, or of the best Q² for a covariate.
    null_distribution : DataFrame or None
        With a test, the best ``q2`` and ``accuracy`` of each draw.
    notes : tuple of str
    """

    term: str
    table: pd.DataFrame
    confusion: pd.DataFrame | None
    predicted: pd.DataFrame | None
    chance: float
    folds: pd.Series
    scheme: str
    p_value: float | None
    null_distribution: pd.DataFrame | None
    notes: tuple[str, ...]
    _reading: str

    def _sections(self) -> Iterator[Section]:
        yield f"Cross-validated ANOVA-PLS of {self.term}"
        yield self._reading
        yield f"Left out {self.scheme}."
        yield from self.notes
        yield self.table
        if (confusion := self.confusion) is not None:
            yield (
                f"Naming the largest class scores {self.chance:.3g}. "
                f"With {counted(len(self.table), 'component')}:"
            )
            yield confusion


def _metrics(tally: _Tally, classes: Ints | None) -> dict[str, Floats]:
    """Return ``Q² = 1 - PRESS(a) / PRESS(0)`` and the accuracy, for each component count a."""
    metrics = {"q2": 1 - tally.press[..., 1:] / tally.press[..., :1]}
    if tally.predicted is not None:
        metrics["accuracy"] = (tally.predicted == classes).mean(axis=-1)
    return metrics


def _table(pls: AnovaPLS, tally: _Tally, classes: Ints | None) -> pd.DataFrame:
    effect, metrics = pls.model.effect(pls.term).to_numpy(), _metrics(tally, classes)
    before = 1 - np.r_[0, pls.effect_variance_ratio.cumsum()[:-1]]
    effect_ss = squared_norm(effect - effect.mean(axis=0))
    residual_ss = effect_ss * np.where(before > 1e-12, before, np.nan)
    columns = {
        "rmsep": np.sqrt(tally.press[1:] / effect.size),
        "q2": metrics["q2"],
        "q2_step": 1 - tally.press[1:] / residual_ss,
        "accuracy": metrics.get("accuracy", np.nan),
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, len(residual_ss) + 1, name="n_components"))


def _test(
    pls: AnovaPLS,
    folds: list[_Fold],
    classes: Ints | None,
    resampling: Resampling,
) -> tuple[dict[str, Floats], pd.DataFrame, list[str]]:
    """Return each metric's p-values by component count, the null draws, and what was done."""
    model = pls.model

    def metrics(values: Floats) -> Floats:
        return np.stack(list(_metrics(_predict_draws(values, folds), classes).values()), axis=1)

    drawn = redraw(model, pls.term, metrics, resampling)
    best, names = drawn.null.max(axis=-1), ["q2", "accuracy"][: len(drawn.observed)]
    p = p_value(drawn.observed, best[..., None], exact=drawn.exact)
    how = drawn.described(float(p.min()))
    notes = [f"Tested by {how}, allowing for the choice of the component count."]
    if model.pipeline.scalings or model.pipeline.steps:
        notes.append("For the test alone, data and draws share one preprocessing of all samples.")
    notes += model.pipeline.test_notes
    return dict(zip(names, p, strict=True)), pd.DataFrame(best, columns=names), notes


def _confusion(classes: pd.Series, predicted: Ints) -> tuple[pd.DataFrame, pd.DataFrame]:
    names = classes.cat.categories
    counts = np.zeros((len(names), len(names)), dtype=int)
    np.add.at(counts, (classes.cat.codes.to_numpy(), predicted[-1]), 1)
    by_count = {a + 1: pd.Categorical.from_codes(row, names) for a, row in enumerate(predicted)}
    return (
        pd.DataFrame(counts, names.rename("true"), names.rename("predicted")),
        pd.DataFrame(by_count, classes.index).rename_axis(columns="n_components"),
    )


def cross_validate(
    pls: AnovaPLS,
    folds: int | str = "loo",
    *,
    n_permutations: int | None = None,
    rng: Seed = None,
    executor: Executor | None = None,
    progress: ProgressOption = "auto",
) -> CrossValidation:
    """Predict and classify samples that were left out of an ANOVA-PLS fit.

    Each fold repeats the preprocessing, the ANOVA, the PLS and an LDA on its training rows.

    Parameters
    ----------
    pls : AnovaPLS
        From :func:`anova_pls`. Every count of components up to its own is judged.
    folds : int, "loo" or "auto", default "loo"
        The units are samples, or whole subjects or blocks where the model has them. ``"loo"``
        leaves out one at a time, and ``"auto"`` one of each cell. For a number of folds, each
        cell's units are dealt out in the order of the rows.
    n_permutations : int, optional
        Test Q² and the accuracy against this many null draws, each cross-validated in full.
    rng : int or numpy.random.Generator, optional
    executor : concurrent.futures.Executor, optional
        Runs the folds in parallel, with the same result for any number of workers. The null draws
        stay in this process.
    progress : bool or "auto", default "auto"

    Returns
    -------
    CrossValidation

    See Also
    --------
    anova_pls : Fits the model.
    cross_validated_scores : The scores of left-out samples in ASCA.

    Notes
    -----
    For a main effect, a left-out sample loses the intercept and the fixed terms that do not
    involve its factor. For an interaction it loses the intercept alone, since taking off the main
    effects would need its cell. Where the term varies within subjects, a left-out subject is also
    centred on its own mean. No step reads the label that is predicted.

    The best value of the table is optimistic, since it was chosen as the best. The p-values
    allow for that by max-T: each value is compared with every draw's best over the counts.

    References
    ----------
    Westerhuis et al. (2008). Assessment of PLSDA cross validation. Metabolomics 4, 81-89.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> checked = ak.cross_validate(ak.anova_pls(model, "genotype", 2), n_permutations=99, rng=0)
    >>> checked.table["accuracy"].tolist(), checked.p_value
    ([1.0, 1.0], 0.01)
    """
    if not isinstance(pls, AnovaPLS):
        raise TypeError(
            f"cross_validate takes anova_pls(model, term, n_components), not {type(pls).__name__}."
        )
    model, labels, count = pls.model, pls.classes, pls.n_components
    design, terms = model.design, model.design.resolve(pls.term)
    classes = None if labels is None else labels.cat.codes.to_numpy().astype(np.intp)
    units = SamplingUnits.of(design, terms)
    number, centring = units.folds(folds), _centring_term(design, terms, units)
    groups = design.levels(design.terms[centring].factors) if centring else None
    cache_size = 0 if n_permutations is None else _CACHE_ENTRIES
    all_folds = _Prediction(design, terms, count, classes, groups, cache_size).folds(number)
    tally = _predict_folds(model, all_folds, progress, executor)
    table, confusion, predicted, best, null = _table(pls, tally, classes), None, None, None, None
    notes = [f"Each left-out level of {centring} was centred on its own mean."] if centring else []
    if labels is not None and tally.predicted is not None:
        confusion, predicted = _confusion(labels, tally.predicted)
    if n_permutations is not None:
        resampling = Resampling.of(n_permutations, rng, progress)
        p, null, more_notes = _test(pls, all_folds, classes, resampling)
        table = table.assign(**{f"p_{name}": values for name, values in p.items()})
        best, notes = float(p.get("accuracy", p["q2"]).min()), notes + more_notes
    return CrossValidation(
        term=pls.term,
        table=table,
        confusion=confusion,
        predicted=predicted,
        chance=np.nan if classes is None else float(np.bincount(classes).max() / len(classes)),
        folds=pd.Series(number, model.samples, name="fold"),
        scheme=f"{units}, in {counted(len(all_folds), 'fold')}",
        p_value=best,
        null_distribution=null,
        notes=tuple(notes),
        _reading=design.reading,
    )
