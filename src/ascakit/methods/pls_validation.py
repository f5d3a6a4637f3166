"""Cross-validation of ANOVA-PLS, and the test of its figures."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascakit._checks import counted
from ascakit._linalg import squared_norm
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._types import Floats, Ints, Seed
from ascakit.inference.relatives.fold_predictions import predict_draws, predict_folds
from ascakit.inference.relatives.held_out import Fold, Prediction, Tally, centring_term
from ascakit.inference.resampling.engine import p_value
from ascakit.inference.resampling.redrawing import redraw
from ascakit.inference.uncertainty.sampling_units import SamplingUnits
from ascakit.methods.pls import AnovaPLS

_KEPT_FOR_DRAWS = 1 << 21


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


def _figures(tally: Tally, classes: Ints | None) -> dict[str, Floats]:
    figures = {"q2": 1 - tally.press[..., 1:] / tally.press[..., :1]}
    if tally.predicted is not None:
        figures["accuracy"] = (tally.predicted == classes).mean(axis=-1)
    return figures


def _table(pls: AnovaPLS, tally: Tally, classes: Ints | None) -> pd.DataFrame:
    effect, figures = pls.model.effect(pls.term).to_numpy(), _figures(tally, classes)
    before = 1 - np.r_[0, pls.effect_variance_ratio.cumsum()[:-1]]
    left = squared_norm(effect - effect.mean(axis=0)) * np.where(before > 1e-12, before, np.nan)
    columns = {
        "rmsep": np.sqrt(tally.press[1:] / effect.size),
        "q2": figures["q2"],
        "q2_step": 1 - tally.press[1:] / left,
        "accuracy": figures.get("accuracy", np.nan),
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, len(left) + 1, name="n_components"))


def _test(
    pls: AnovaPLS,
    folds: list[Fold],
    classes: Ints | None,
    n_permutations: int,
    rng: Seed,
    progress: ProgressOption,
) -> tuple[dict[str, Floats], pd.DataFrame, list[str]]:
    """Return each figure's p-values by component count, the null draws, and what was done."""
    model = pls.model

    def figures(values: Floats) -> Floats:
        return np.stack(list(_figures(predict_draws(values, folds), classes).values()), axis=1)

    drawn = redraw(model, pls.term, figures, n_permutations, rng, progress)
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
    given = {a + 1: pd.Categorical.from_codes(row, names) for a, row in enumerate(predicted)}
    return (
        pd.DataFrame(counts, names.rename("true"), names.rename("predicted")),
        pd.DataFrame(given, classes.index).rename_axis(columns="n_components"),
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

    Notes
    -----
    For a main effect, a left-out sample loses the intercept and the fixed terms that do not
    involve its factor. For an interaction it loses the intercept alone, since taking off the main
    effects would need its cell. Where the term varies within subjects, a left-out subject is also
    centred on its own mean. No step reads the label that is predicted.

    The best figure of the table is optimistic, since it was chosen as the best. The p-values
    allow for that: each figure is compared with every draw's best over the component counts.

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
    number, centring = units.folds(folds), centring_term(design, terms, units)
    groups = design.levels(design.terms[centring].factors) if centring else None
    room = 0 if n_permutations is None else _KEPT_FOR_DRAWS
    every = Prediction(design, terms, count, classes, groups, room).folds(number)
    tally = predict_folds(model, every, progress, executor)
    table, confusion, predicted, best, null = _table(pls, tally, classes), None, None, None, None
    notes = [f"Each left-out level of {centring} was centred on its own mean."] if centring else []
    if labels is not None and tally.predicted is not None:
        confusion, predicted = _confusion(labels, tally.predicted)
    if n_permutations is not None:
        p, null, said = _test(pls, every, classes, n_permutations, rng, progress)
        table = table.assign(**{f"p_{name}": values for name, values in p.items()})
        best, notes = float(p.get("accuracy", p["q2"]).min()), notes + said
    return CrossValidation(
        term=pls.term,
        table=table,
        confusion=confusion,
        predicted=predicted,
        chance=np.nan if classes is None else float(np.bincount(classes).max() / len(classes)),
        folds=pd.Series(number, model.samples, name="fold"),
        scheme=f"{units}, in {counted(len(every), 'fold')}",
        p_value=best,
        null_distribution=null,
        notes=tuple(notes),
        _reading=design.reading,
    )
