"""ANOVA-PLS: the regression of an effect on that effect plus error."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import check_count, listing
from ascakit._groups import first_rows, indicator
from ascakit._linalg import squared_norm, transposed
from ascakit._result import Section
from ascakit._structured import Matrix, dense, low_rank_product
from ascakit._tolerances import ZERO_SS_AFTER_STEPS
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.effects import EffectMap, regression_effect
from ascakit.design.summary import joined_labels
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Components, component_fields, component_names
from ascakit.factorize.effects import Effect, errors_and_residuals, variables_of
from ascakit.factorize.sca import term_labels
from ascakit.factorize.svd import check_enough, leading_axes, signs
from ascakit.inference.uncertainty.refitting import fixed_terms
from ascakit.methods.shared_steps import check_estimable, check_least_squares, rounding_ss
from ascakit.preprocess.new_samples import new_samples

# Keeps the pooled covariance invertible where the scores separate the classes perfectly.
_RIDGE = 1e-12


def squares(matrices: Floats) -> Floats:
    """Return the sum of squares of each matrix of a stack."""
    return np.asarray(np.einsum("...ij,...ij->...", matrices, matrices))


def _inverse(values: Floats) -> Floats:
    return np.asarray(1 / np.where(values > 0, values, np.inf))


def _leading_row(covariance: Floats) -> Floats:
    """Return the first right singular vector times its singular value, as a row."""
    if covariance.shape[-2] == 1:
        return covariance
    return np.asarray(
        transposed(np.linalg.eigh(covariance @ transposed(covariance))[1][..., -1:]) @ covariance
    )


@dataclass(frozen=True, eq=False)
class PLS:
    """A PLS regression. Each attribute has a row for each component.

    Components that the data do not have are zero.

    Attributes
    ----------
    weights : ndarray
        Of unit length; they apply to the deflated predictors.
    rotations : ndarray
        They give the same scores from the predictors as they are.
    scores, loadings, target_loadings : ndarray
    """

    weights: Floats
    rotations: Floats
    scores: Floats
    loadings: Floats
    target_loadings: Floats

    @classmethod
    def fit(cls, predictors: Floats, targets: Floats, count: int) -> Self:
        """Fit centred data, deflating only their covariance (Dayal & MacGregor 1997)."""
        *stack, n_rows, width = predictors.shape
        weights, rotations, loadings = np.zeros((3, *stack, count, width))
        scores = np.zeros((*stack, count, n_rows))
        target_loadings = np.zeros((*stack, count, targets.shape[-1]))
        covariance = transposed(targets) @ predictors
        # With targets in the units of the data, the covariance's square could overflow.
        per_unit = _inverse(np.abs(covariance).max(axis=(-2, -1), keepdims=True))
        rounding = ZERO_SS_AFTER_STEPS * squares(covariance * per_unit)
        for a in range(count):
            weight = _leading_row(covariance * per_unit)
            size = squares(weight)
            weight = weight * np.sqrt(_inverse(size * (size > rounding)))[..., None, None]
            rotation = weight - (weight @ transposed(loadings[..., :a, :])) @ rotations[..., :a, :]
            score = rotation @ transposed(predictors)
            inverse, explained = _inverse(squares(score))[..., None, None], score @ targets
            loading = (score @ predictors) * inverse
            covariance = covariance - transposed(explained) * loading
            row = np.s_[..., a : a + 1, :]
            weights[row], rotations[row], scores[row] = weight, rotation, score
            loadings[row], target_loadings[row] = loading, explained * inverse
        return cls(weights, rotations, scores, loadings, target_loadings)

    def ss(self, loadings: Floats) -> Floats:
        """Return each component's sum of squares in the table that has these loadings."""
        return np.asarray(np.square(self.scores).sum(axis=-1) * np.square(loadings).sum(axis=-1))


@dataclass(frozen=True, eq=False)
class LDA:
    """Linear discriminant analysis with a pooled covariance, and the classes' shares as priors.

    The covariance is the maximum-likelihood one, divided by the number of samples.

    Attributes
    ----------
    means : ndarray
        Components x classes.
    whitening : ndarray
        Lower triangular, so that its first rows whiten the first components on their own.
    sizes : ndarray
        The number of samples in each class.
    """

    means: Floats
    whitening: Floats
    sizes: Floats

    @classmethod
    def fit(cls, scores: Floats, classes: Ints) -> Self:
        """Fit centred scores, components x samples. Every class must occur."""
        members = indicator(classes)
        sizes = members.sum(axis=0)
        means = scores @ (members / sizes)
        within = scores - means @ members.T
        total = np.square(scores).sum(axis=-1)
        ridge = np.where(total > 0, _RIDGE * total, 1)[..., None] * np.eye(total.shape[-1])
        pooled = (within @ transposed(within) + ridge) / len(classes)
        return cls(means, np.linalg.inv(np.linalg.cholesky(pooled)), sizes)

    @cached_property
    def _white_means(self) -> Floats:
        return self.whitening @ self.means

    def classify(self, scores: Floats) -> Ints:
        """Return each sample's class by the first 1, 2, ... components, as counts x samples."""
        differences = (self.whitening @ scores)[..., None] - self._white_means[..., None, :]
        distances = np.square(differences).cumsum(axis=-3) - 2 * np.log(self.sizes)
        return np.asarray(distances.argmin(axis=-1))

    def axes(self) -> tuple[Floats, Floats]:
        """Return one problem's discriminant axes, as rows, and their between-class squares."""
        left, singular, _ = np.linalg.svd(self._white_means * np.sqrt(self.sizes), False)
        nonzero = np.flatnonzero(singular > 1e-8 * singular[0])[: len(self.sizes) - 1]
        return left[:, nonzero].T @ self.whitening, singular[nonzero] ** 2


def _unrelated_terms(design: Design, terms: tuple[str, ...]) -> tuple[str, ...]:
    """Name the terms to subtract from a new sample: none, if an interaction is predicted."""
    all_terms, variables = design.terms, set(variables_of(design, terms))
    if any(len(all_terms[name].variables) > 1 for name in terms):
        return ()
    return tuple(
        name
        for name, term in all_terms.items()
        if not (term.random or term.variables & variables or term.contains & set(terms))
    )


def _effect_classes(design: Design, terms: tuple[str, ...]) -> pd.Series | None:
    """Give each sample its class. Cells that share one effect, as in a 2 x 2, are one class."""
    if any(design.terms[name].covariates for name in terms):
        return None
    factors = variables_of(design, terms)
    coding = np.hstack([design.matrix(name).to_numpy() for name in terms]).round(9) + 0.0
    rows = first_rows(cell := design.levels(factors))
    pattern = np.sign(coding[rows]) if coding.shape[1] == 1 else coding[rows]
    merged = np.unique(pattern, axis=0, return_inverse=True)[1].ravel()
    labels = design.labels(factors).iloc[rows].reset_index(drop=True).sort_values(factors)
    merged_names: dict[int, list[object]] = {}
    cells = list(labels.itertuples(index=False, name=None))
    named = joined_labels(cells, ":") if len(factors) > 1 else [level for (level,) in cells]
    for position, name in zip(labels.index, named, strict=True):
        merged_names.setdefault(merged[position], []).append(name)
    names = [
        group[0] if len(group) == 1 else " or ".join(map(str, group))
        for group in merged_names.values()
    ]
    codes = pd.Index(list(merged_names)).get_indexer(pd.Index(merged[cell]))
    classes = pd.Categorical.from_codes(codes, pd.Index(names, tupleize_cols=False))
    return pd.Series(classes, design.table.index, name=" + ".join(terms))


def _as_text(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


def _cells_like(design: Design, table: pd.DataFrame, terms: tuple[str, ...]) -> Ints:
    """Find, for each row of a new table, a cell with the same values of some terms' variables."""
    cure = (
        "Unless the data are centred within levels, you can leave design= out, which keeps the "
        "other terms' effects in the new samples."
    )
    names, variables = variables_of(design, terms), design.variables
    columns, rows = [variables[name].column for name in names], first_rows(design.levels(names))
    if computed := [name for name in names if variables[name].column is None]:
        raise ValueError(f"The effect of {listing(computed)} is not known for new rows. {cure}")
    if absent := [column for column in columns if column not in table]:
        raise ValueError(
            f"design= lacks {listing(absent)}, whose effect is to be taken off. Add it."
        )
    trained, wanted = (
        pd.MultiIndex.from_frame(part[columns].astype(object).map(_as_text))
        for part in (design.table.iloc[rows], table)
    )
    if ((positions := trained.get_indexer(wanted)) < 0).any():
        unseen = listing(", ".join(values) for values in wanted[positions < 0].unique())
        raise ValueError(f"No training sample has {listing(columns)} = {unseen}. {cure}")
    return np.asarray(design.space.cell[rows[positions]])


def _in_cells(design: Design, effect: EffectMap) -> Matrix:
    return low_rank_product(design.space.basis @ effect.span, effect.estimator)


def _additive_effects(
    design: Design, terms: tuple[str, ...], other: tuple[str, ...]
) -> list[EffectMap]:
    """Return the effects of `terms`, then of `other`, from one model, so that they add up."""
    if design.ss_type not in (1, 2):
        return [design.effect_map([name]) for name in (*terms, *other)]
    space, all_terms = design.space, design.terms
    spans = {
        name: span
        for name, span in space.spans.items()
        if name in terms or all_terms[name].random or not all_terms[name].contains & set(terms)
    }
    return [regression_effect(spans, name, space.basis[0, 0]) for name in (*terms, *other)]


def _to_all_cells(
    design: Design, terms: tuple[str, ...], known_cells: Ints
) -> tuple[Floats, Floats]:
    """Return two factors that carry some terms' effects from the known cells to all cells.

    The effects are the smallest that fit, so a level that is not known gets about the mean.
    """
    all_terms, space = design.terms, design.space
    names = [n for n in all_terms if n in terms or any(n in all_terms[t].contains for t in terms)]
    ones = np.ones((len(space.basis), 1))
    columns = np.hstack([ones[:, :0], *(dense(space.basis @ space.spans[n]) for n in names)])
    columns -= columns[known_cells].mean(axis=0)
    mean = ones[known_cells].T / len(known_cells)
    effects = np.linalg.pinv(columns[known_cells], 1e-10)
    return np.hstack([ones, columns]), np.vstack([mean, effects])


@dataclass(frozen=True, eq=False)
class Training:
    """Linear maps of a fit to some rows. Each has a row for every cell of the whole design.

    Attributes
    ----------
    basis : ndarray
        Its transpose takes the training rows to the coordinates that the other maps apply to.
    removed : ndarray
        What is subtracted from a training row to leave the centred effect plus error.
    baseline : ndarray
        What is subtracted from a new row. It does not depend on the row's level of the term.
    effect_basis, estimator : ndarray
        The centred effect is ``effect_basis @ estimator``.
    mean : ndarray
        The effect's mean is ``mean @ estimator``.
    """

    basis: Matrix
    removed: Matrix
    baseline: Matrix
    effect_basis: Floats
    estimator: Floats
    mean: Floats

    @classmethod
    def of(cls, design: Design, terms: tuple[str, ...], rows: Ints) -> Self:
        """Derive the maps from the design of the training rows alone."""
        trained = design.take(rows)
        if lost := [name for name in terms if trained.df[name] < design.df[name]]:
            raise ValueError(f"A level of {listing(lost)} is left with no sample.")
        space, effect = trained.space, trained.effect_map(terms)
        cells, shares = design.space.cell[rows[first_rows(space.cell)]], space.counts / len(rows)

        place, present = np.zeros((2, len(design.space.basis)), dtype=np.intp)
        place[cells], present[cells] = np.arange(len(cells)), 1

        def placed(values: Matrix) -> Matrix:
            return values[place] * present[:, None]

        def extended(values: Matrix, names: tuple[str, ...]) -> Matrix:
            columns, solver = _to_all_cells(design, names, cells)
            return low_rank_product(columns, solver @ values)

        effect_and_error = _in_cells(
            trained, trained.effect_map([*terms, *errors_and_residuals(design, terms)[:-1]])
        )
        other = _unrelated_terms(design, terms)
        effects = _additive_effects(trained, terms, other)
        maps = [_in_cells(trained, part) for part in effects]
        intercept = effects[0].origin + shares @ sum(maps[: len(terms)])
        baseline = sum(
            maps[len(terms) :], low_rank_product(np.ones((len(cells), 1)), intercept[None])
        )
        effect_basis = space.basis @ effect.span
        # A sequential effect is what the term adds to those before it, so it depends on them.
        earlier = [n for t in terms for n in space.adjusted_for[t] if design.ss_type == 1]
        shaping = (*terms, *(name for name in earlier if not design.terms[name].random))
        centred = dense(extended(effect_basis - shares @ effect_basis, shaping))
        centred[cells] = dense(effect_basis - shares @ effect_basis)
        return cls(
            placed(space.basis),
            placed(space.basis - effect_and_error + shares @ effect_and_error),
            extended(baseline, other),
            centred,
            dense(effect.estimator),
            shares @ effect_basis,
        )

    def split(
        self, values: Floats, cells: Ints, weights: float | Floats = 1
    ) -> tuple[Floats, Floats, Floats]:
        """Return the training rows' coordinates, their predictors, and a root of the effect.

        ``effect_basis @ root`` has the inner products of the effect in as few columns as it has
        degrees of freedom, and PLS needs no more of its targets. A row of weight w stands for
        w² rows, and is w times their mean.
        """
        coordinates = (weights * self.basis[cells]).T @ values
        core = self.estimator @ coordinates
        root = transposed(np.asarray(np.linalg.qr(transposed(core), mode="r")))
        predictors = weights * self.removed[cells] @ -coordinates
        predictors += values
        return coordinates, predictors, root


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnovaPLS(Components):
    """The PLS components of an effect. :func:`anova_pls` makes one.

    It has the attributes of :class:`~ascakit.factorize.Components`, and these.
    ``explained_variance_ratio`` is of the predictors, the effect plus error.

    Attributes
    ----------
    weights : DataFrame
        Variables x components, of unit length. They apply to the deflated predictors.
    effect_loadings : DataFrame
        Variables x components: the regression of the effect on the scores.
    effect_variance_ratio : Series
        Each component's share of the effect's sum of squares.
    vip : Series
        Each variable's importance in the projection, ``sqrt(p * sum(ss * w**2) / sum(ss))`` over
        the components, for p variables, weights w and explained sums of squares ss.
    classes : Series or None
        Each sample's class; None for a term with a covariate.
    model : ASCAModel
    """

    weights: pd.DataFrame
    effect_loadings: pd.DataFrame
    effect_variance_ratio: pd.Series
    vip: pd.Series
    classes: pd.Series | None
    model: ASCAModel
    _rotations: Floats = field(repr=False)
    _maps: Training = field(repr=False)
    _coordinates: Floats = field(repr=False)

    def _lda(self) -> tuple[LDA, pd.Series]:
        if (classes := self.classes) is None:
            raise ValueError(f"{self.term!r} has a covariate, so it has no classes. Use predict.")
        codes = classes.cat.codes.to_numpy().astype(np.intp)
        return LDA.fit(self.scores.to_numpy().T, codes), classes

    @property
    def discriminant(self) -> Components:
        """The linear discriminants of the scores, as components for ``viz.scores``.

        They have unit variance within classes, and the loadings are the variables' coefficients.
        They are fitted to these samples, so they separate the classes even in pure noise.
        """
        axes, ss = self._lda()[0].axes()
        axes = axes.T * signs(self._rotations @ axes.T)
        scores, weights = self.scores.to_numpy() @ axes, self._rotations @ axes
        return Components(
            method="ANOVA-PLS discriminants",
            term=self.term,
            **component_fields(self.model.responses, scores, weights, ss / ss.sum()),
            explained_of="the separation",
            labels=self.labels,
        )

    def transform(self, new_responses: Any, *, design: Any = None) -> pd.DataFrame:
        """Return the scores of new samples, preprocessed as the training samples were.

        The intercept is taken off. With `design`, the new samples' levels of the other factors,
        a main effect's model also takes off the terms that do not involve its factor, as
        :func:`cross_validate` does. The term's own column is never read.
        """
        model = self.model
        values, samples, table = new_samples(
            new_responses, design, model.variables, model.preprocessing
        )
        other = _unrelated_terms(model.design, model.design.resolve(self.term))
        if table is not None and other:
            baseline = self._maps.baseline[_cells_like(model.design, table, other)]
        else:
            # Every level of the other factors counts equally, so that their effects cancel.
            typical = first_rows(model.design.levels(variables_of(model.design, other)))
            baseline = dense(self._maps.baseline[model.design.space.cell[typical]]).mean(axis=0)
        scores = values @ self._rotations - baseline @ (self._coordinates @ self._rotations)
        return pd.DataFrame(scores, samples, self.scores.columns)

    def predict(self, new_responses: Any, *, design: Any = None) -> pd.DataFrame:
        """Return the predicted effect, new samples x variables. See :meth:`transform`."""
        mean = self._maps.mean @ self._maps.estimator @ self._coordinates
        scores = self.transform(new_responses, design=design)
        effect = scores.to_numpy() @ self.effect_loadings.to_numpy().T + mean
        return pd.DataFrame(effect, scores.index, self.model.variables)

    def classify(self, new_responses: Any, *, design: Any = None) -> pd.Series:
        """Return each new sample's class, by LDA on its scores. See :meth:`transform`."""
        (lda, classes), scores = self._lda(), self.transform(new_responses, design=design)
        codes = lda.classify(scores.to_numpy().T)[-1]
        predicted = pd.Categorical.from_codes(codes, classes.cat.categories)
        return pd.Series(predicted, scores.index, name=self.term)

    def _sections(self) -> Iterator[Section]:
        yield f"{self.method} of {self.term}"
        yield from self._reading()
        yield f"{self.model.description[0]} Cumulative percent, in the training samples:"
        shares = {
            f"the {self.term} effect": self.effect_variance_ratio,
            self.explained_of: self.explained_variance_ratio,
        }
        yield 100 * pd.DataFrame(shares).cumsum()


def anova_pls(model: ASCAModel, term: str, n_components: int = 2) -> AnovaPLS:
    """Regress an effect on that effect plus error, by partial least squares.

    The error is the residuals, and the term's error term if that is a random term. Both tables
    are centred and not scaled again. With one factor this is PLS discriminant analysis.

    Parameters
    ----------
    model : ASCAModel
        A fit from :func:`ascakit.asca`.
    term : str
        A fixed term, or a sum of them.
    n_components : int, default 2
        It may exceed the term's degrees of freedom.

    Returns
    -------
    AnovaPLS
        With many variables its scores separate the levels even in pure noise. Judge it by
        :func:`cross_validate`.

    See Also
    --------
    cross_validate : Predicts left-out samples, and tests the predictions.
    apca : The principal components of the same table.

    References
    ----------
    El Ghaziri, Qannari, Moyon & Alexandre-Gouabau (2015), Electron. J. Appl. Stat. Anal. 8:214.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> pls = ak.anova_pls(model, "diet", 4)
    >>> round(float((pls.vip**2).mean()), 6)
    1.0
    >>> ax = ak.viz.scores(pls.discriminant)
    """
    check_least_squares("anova_pls", model)
    terms, design = fixed_terms("anova_pls", model, term), model.design
    check_estimable("anova_pls", model, terms)
    count, name = check_count("n_components", n_components), " + ".join(terms)
    core = Effect.of(design, model.decomposition, terms).core
    leading_axes(core, 1, repr(name), rounding_ss(model))  # refuses an effect that is zero
    maps, cell = Training.of(design, terms, np.arange(len(design))), design.space.cell
    coordinates, predictors, root = maps.split(model.decomposition.values(), cell)
    effect_basis = maps.effect_basis[cell]
    pls = PLS.fit(predictors, effect_basis @ root, min(count, *predictors.shape))
    score_ss = np.square(pls.scores).sum(axis=1)
    check_enough(count, int(np.count_nonzero(score_ss)), repr(name))
    sign, explained = signs(pls.loadings.T), pls.ss(pls.target_loadings)
    effect_loadings = (pls.scores @ effect_basis / score_ss[:, None]) @ maps.estimator @ coordinates
    names, variables = component_names(count), model.variables
    vip = np.sqrt(len(variables) * explained @ np.square(pls.weights) / explained.sum())
    shares = pls.ss(pls.loadings) / squared_norm(predictors)
    return AnovaPLS(
        method="ANOVA-PLS",
        term=name,
        **component_fields(model.responses, pls.scores.T * sign, pls.loadings.T * sign, shares),
        explained_of=" + ".join([name, *errors_and_residuals(design, terms)]),
        labels=term_labels(design, terms).set_axis(model.samples),
        weights=pd.DataFrame(pls.weights.T * sign, variables, names),
        effect_loadings=pd.DataFrame(effect_loadings.T * sign, variables, names),
        effect_variance_ratio=pd.Series(explained / squared_norm(effect_basis @ root), names),
        vip=pd.Series(vip, variables, name="vip"),
        classes=_effect_classes(design, terms),
        model=model,
        _rotations=pls.rotations.T * sign,
        _maps=maps,
        _coordinates=coordinates,
        _design=design,
    )
