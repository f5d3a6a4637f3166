"""Cross-validation of ASCA, APCA and ANOVA-PLS, and the test of Q² and the accuracy."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascakit._checks import counted
from ascakit._groups import constant_within
from ascakit._linalg import squared_norm
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._types import Floats, Ints, Seed
from ascakit.design import Design
from ascakit.factorize import ASCAModel
from ascakit.factorize.effects import variables_of
from ascakit.factorize.sca import SCA
from ascakit.inference.resampling.engine import Resampling, p_value
from ascakit.inference.resampling.redrawing import redraw
from ascakit.inference.uncertainty.sampling_units import SamplingUnits
from ascakit.methods.anova_pls import AnovaPLS
from ascakit.methods.apca import APCA
from ascakit.methods.training import Training, effect_classes
from ascakit.methods.validation.folds import Fold, Prediction, Tally
from ascakit.methods.validation.recipe import read_result
from ascakit.methods.validation.shortcuts import predict_draws, predict_folds

_CACHE_ENTRIES = 1 << 21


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


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Result):
    """How well components predict samples left out of their fit. :func:`cross_validate` makes one.

    Attributes
    ----------
    method : str
        ``"ASCA"``, ``"APCA"`` or ``"ANOVA-PLS"``.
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

    method: str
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
        yield f"Cross-validated {self.method} of {self.term}"
        yield self._reading
        yield f"Left out {self.scheme}."
        yield from self.notes
        yield self.table
        yield "q2 is the share of the variation that is predicted: 1 is perfect, and 0 is none."
        if (confusion := self.confusion) is not None:
            yield (
                f"Always naming the largest class has an accuracy of {self.chance:.3g}. "
                f"With {counted(len(self.table), 'component')}:"
            )
            yield confusion


def _metrics(tally: Tally, classes: Ints | None) -> dict[str, Floats]:
    """Return ``Q² = 1 - PRESS(a) / PRESS(0)`` and the accuracy, for each component count a."""
    metrics = {"q2": 1 - tally.press[..., 1:] / tally.press[..., :1]}
    if tally.predicted is not None:
        metrics["accuracy"] = (tally.predicted == classes).mean(axis=-1)
    return metrics


def _table(model: ASCAModel, job: Prediction, tally: Tally) -> pd.DataFrame:
    design, data, metrics = model.design, model.decomposition, _metrics(tally, job.classes)
    maps, cell = Training.of(design, job.terms, np.arange(len(design))), design.space.cell
    whole, _, root = job.recipe.fit(maps, data.values(), cell, np.ones((len(cell), 1)))
    effect_ss = squared_norm(maps.effect_basis[cell] @ root)
    before = 1 - np.r_[0, whole.ss(whole.target_loadings).cumsum()[:-1]] / effect_ss
    residual_ss = effect_ss * np.where(before > 1e-12, before, np.nan)
    columns = {
        "rmsep": np.sqrt(tally.press[1:] / np.prod(data.shape)),
        "q2": metrics["q2"],
        "q2_step": 1 - tally.press[1:] / residual_ss,
        "accuracy": metrics.get("accuracy", np.nan),
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, len(residual_ss) + 1, name="n_components"))


def _test(
    model: ASCAModel,
    term: str,
    folds: list[Fold],
    classes: Ints | None,
    resampling: Resampling,
) -> tuple[dict[str, Floats], pd.DataFrame, list[str]]:
    """Return each metric's p-values by component count, the null draws, and what was done."""

    def metrics(values: Floats) -> Floats:
        return np.stack(list(_metrics(predict_draws(values, folds), classes).values()), axis=1)

    drawn = redraw(model, term, metrics, resampling)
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
    result: AnovaPLS | SCA | APCA,
    folds: int | str = "loo",
    *,
    n_permutations: int | None = None,
    rng: Seed = None,
    executor: Executor | None = None,
    progress: ProgressOption = "auto",
) -> CrossValidation:
    """Predict and classify samples that were left out of an ASCA, APCA or ANOVA-PLS fit.

    Each fold repeats the preprocessing, the ANOVA, the components and an LDA on its training rows.

    Parameters
    ----------
    result : AnovaPLS, SCA or APCA
        From :func:`anova_pls`, ``model.sca(term)`` or :func:`apca`. Every count of components up
        to its own is judged.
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
    anova_pls, apca : Fit the components.
    cross_validated_scores : The scores of left-out samples in ASCA.

    Notes
    -----
    The three methods differ in their axes alone. The training rows' effect plus error is projected
    on these, and the LDA and the regression of the effect are fitted to those scores. With APCA's
    `reduce`, the reduced error shapes the axes, but no sample is reduced before it is projected:
    a new sample's error is not known.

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
    model, terms, recipe = read_result(result)
    design, labels = model.design, effect_classes(model.design, terms)
    classes = None if labels is None else labels.cat.codes.to_numpy().astype(np.intp)
    units = SamplingUnits.of(design, terms)
    number, centring = units.folds(folds), _centring_term(design, terms, units)
    groups = design.levels(design.terms[centring].factors) if centring else None
    cache_size = 0 if n_permutations is None else _CACHE_ENTRIES
    job = Prediction(design, terms, recipe, classes, groups, cache_size)
    all_folds = job.folds(number)
    tally = predict_folds(model, all_folds, progress, executor)
    table, confusion, predicted, best, null = _table(model, job, tally), None, None, None, None
    notes = [f"Each left-out level of {centring} was centred on its own mean."] if centring else []
    if labels is not None and tally.predicted is not None:
        confusion, predicted = _confusion(labels, tally.predicted)
    if n_permutations is not None:
        resampling = Resampling.of(n_permutations, rng, progress)
        p, null, more_notes = _test(model, result.term, all_folds, classes, resampling)
        table = table.assign(**{f"p_{name}": values for name, values in p.items()})
        best, notes = float(p.get("accuracy", p["q2"]).min()), notes + more_notes
    return CrossValidation(
        method=recipe.method,
        term=result.term,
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
