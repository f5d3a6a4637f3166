"""Checks of a model's assumptions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted, listing, shortened, suggestion
from ascakit._interrupts import interruptibly
from ascakit._result import Result, Section
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS
from ascakit.design.variables import column_labels, read_column
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.inference.diagnostics.count_checks import check_counts
from ascakit.inference.diagnostics.cures import Cures
from ascakit.inference.diagnostics.design_checks import (
    check_balance,
    check_confounding,
    check_dominance,
)
from ascakit.inference.diagnostics.findings import Verdict
from ascakit.inference.diagnostics.missing_checks import (
    check_missing_values,
    with_drawn_non_detects,
)
from ascakit.inference.diagnostics.omissions import (
    as_numbers,
    candidates,
    check_drift,
    check_omissions,
)
from ascakit.inference.diagnostics.shape_checks import check_normality, check_structure
from ascakit.inference.diagnostics.size_checks import (
    Grouping,
    check_equal_variances,
    check_outliers,
    groupings,
)
from ascakit.inference.diagnostics.strata import LEAST_DF, Stratum, strata

# Each check's significance level, split among the error strata. Some seven make 5 to 10% in all.
_ALPHA = 0.015
_MOST_QUANTILES = 400
_SORTING_COST = 100
ROW_ORDER = "the order of the rows"
NO_RUN_ORDER = "Drift was not checked: name the column that holds the run order with order=."


@dataclass(frozen=True, eq=False, repr=False)
class ResidualSummary(Result):
    """The residuals of the samples, or of larger units, in the form that plots need.

    Attributes
    ----------
    noun : str
        What the units are.
    units : DataFrame
        For each unit that has a residual: its ``distance`` from the fit, whose mean square is
        about one; its ``score`` on the residuals' first component, in SDs; its place in the run
        ``order``; and whether it is an ``outlier``.
    groups : DataFrame
        Those units' levels of each factor that is constant within them, and last their cells.
    quantiles : DataFrame
        The ``observed`` quantiles of the studentized residuals of up to 300 variables, and those
        ``expected`` of normal errors in the same design.
    """

    noun: str
    units: pd.DataFrame
    groups: pd.DataFrame
    quantiles: pd.DataFrame

    @classmethod
    def of(
        cls, stratum: Stratum, compared: list[Grouping], ranks: Floats, worst: list[int]
    ) -> Self:
        """Summarise a stratum, outliers included."""
        rows, labels = stratum.has_residual, stratum.labels[stratum.has_residual]
        units = {
            "distance": np.sqrt(stratum.df * stratum.shares[rows]),
            "score": stratum.studentized(stratum.scores(1))[:, 0],
            "order": stratum.means(ranks)[rows],
            "outlier": np.isin(stratum.units, worst)[rows],
        }
        groups = {
            g.name: pd.Categorical(np.array(g.levels)[codes[rows]], list(dict.fromkeys(g.levels)))
            for g in compared
            if (codes := stratum.groups(g.codes)) is not None
        }
        frames = pd.DataFrame(units, labels), pd.DataFrame(groups, labels)
        return cls(stratum.noun, *frames, _quantiles(stratum))

    def _sections(self) -> Iterator[Section]:
        yield f"Residuals of the {self.noun}"
        yield self.units


def _quantiles(stratum: Stratum) -> pd.DataFrame:
    from scipy.special import betaincinv, ndtr, ndtri

    values = stratum.studentized(stratum.columns)[stratum.observed[stratum.has_residual]]
    interruptibly(values.sort, _SORTING_COST * values.size)
    count, ranks = len(values), np.arange(len(values))
    if count > _MOST_QUANTILES:
        steps = ndtri(0.5 / count) * np.linspace(1, -1, _MOST_QUANTILES)
        ranks = np.unique((ndtr(steps) * count).astype(np.intp))
    # A studentized residual is bounded: it is a coordinate of a random point on a sphere.
    half = (stratum.df - 1) / 2
    expected = stratum.df**0.5 * (2 * betaincinv(half, half, (ranks + 0.5) / count) - 1)
    return pd.DataFrame({"expected": expected, "observed": values[ranks]})


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Result):
    """The checks of a model's assumptions. :func:`diagnose` makes one.

    Attributes
    ----------
    formula : str
    table : DataFrame
        A row for each ``check`` in each error stratum (``level``): its ``p_value``, if any,
        whether it was ``flagged``, and the ``finding``. A flag needs a small p-value and a
        departure that is large enough to matter.
    outliers : Index
        The outlying samples, worst first. Outlying subjects are in the findings and `residuals`.
    residuals : dict
        For ``"Residuals"`` and each random term that is an error, what ``viz.qq``, ``viz.spread``
        and ``viz.drift`` draw: the tables ``units``, ``groups`` and ``quantiles``.
    order : str
        The column that holds the run order. Without one it is ``"the order of the rows"``, which
        ``viz.drift`` draws but no check tests.
    notes : list of str
        Any copied samples, and what could not be checked.
    """

    formula: str
    table: pd.DataFrame
    outliers: pd.Index
    residuals: dict[str, ResidualSummary]
    order: str
    notes: list[str]
    _reading: str

    @property
    def findings(self) -> list[str]:
        """What is wrong and what to do about it; empty if nothing was found."""
        return [finding for finding in self.table["finding"] if finding]

    def _sections(self) -> Iterator[Section]:
        table = self.table
        yield f"Diagnosis: {self.formula}"
        yield self._reading
        count = int(table["flagged"].sum())
        yield f"{counted(count, 'finding')} in {counted(len(table), 'check')}."
        for check, finding in zip(table["check"], table["finding"], strict=True):
            if finding:
                yield f"- {check.capitalize()}: {finding}"
        yield from self.notes
        if self.order == ROW_ORDER:
            yield NO_RUN_ORDER
        yield table.drop(columns="finding").set_index("check").rename_axis(None)
        if ((table["p_value"] < _ALPHA) & ~table["flagged"]).any():
            yield "A small p-value is flagged only if the departure is large enough to matter."


def _run_order(design: Design, order: Any) -> Floats:
    """Return each sample's rank in the run order."""
    if order is None:
        return np.arange(1.0, len(design) + 1)
    if not isinstance(order, str):
        raise TypeError(f"order must name a column of the design; got a {type(order).__name__}.")
    table = design.table
    labels = column_labels(table)
    if order not in labels:
        raise InputError(f"The design has no column {order!r}. {suggestion(order, labels)}")
    numbers = as_numbers(read_column(table, labels[order]))
    if numbers is None:
        raise InputError(
            f"order={order!r} must hold numbers or dates. Convert it with pd.to_numeric or "
            "pd.to_datetime."
        )
    if (missing := np.isnan(numbers)).any():
        raise InputError(
            f"order={order!r} is missing for {listing(table.index[missing])}. Fill it in."
        )
    return np.asarray(pd.Series(numbers).rank(), dtype=float)


def _table(verdicts: list[tuple[str, Verdict]]) -> pd.DataFrame:
    rows = [
        (v.check, stratum, v.p_value, bool(v.finding), shortened(v.finding))
        for stratum, v in verdicts
    ]
    return pd.DataFrame(rows, columns=["check", "level", "p_value", "flagged", "finding"])


def diagnose(model: EffectModel, *, order: str | None = None) -> Diagnosis:
    """Check a model's assumptions, and say what to do about each that fails.

    It checks balance, confounding and dominant variables. In the residuals of the samples, and
    of subjects or whole plots, it looks for outliers, unequal variances (heteroscedasticity),
    non-normality, skew that scaling turns into bias, drift, clusters, and columns or terms that the
    formula leaves out. In counts, it looks for unequal depth and for many zeros.

    Parameters
    ----------
    model : EffectModel
        Give it the whole design table: the columns that the formula does not use are checked too.
    order : str, optional
        The design column that holds the run order, as numbers or dates. Drift is checked only if
        it is given.

    Returns
    -------
    Diagnosis

    See Also
    --------
    contributions : The variables behind an outlier.
    ascakit.viz.qq, ascakit.viz.spread, ascakit.viz.drift : Draw the residuals.

    Notes
    -----
    The result is the same in every call. Outliers are set aside before the other checks of the
    residuals. A transform is advised only if a fit with it at least halves the fault. Clean data
    raise some finding in about one data set of twenty.

    References
    ----------
    Jarque & Bera (1987), Int. Stat. Rev. 55:163. Rosner (1983), Technometrics 25:165.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "diet", data.design, scale="auto")
    >>> any("'genotype'" in finding for finding in ak.diagnose(model).findings)
    True
    """
    check_model("diagnose", model)
    formula, copies, notes = model.formula, model.responses.notes, []
    if model is not model.least_squares:
        notes.append(
            "The residuals are those of least squares, which does not shrink random effects."
        )
    if model.sample_weights is not None:
        notes.append("Each sample's residuals were multiplied by the root of its weight.")
    if isinstance(model, CensoredModel):
        model = with_drawn_non_detects(model)
        notes.append("For these checks, non-detects were drawn from their fitted distributions.")
    model = model.least_squares
    design = model.design
    ranks, order_name = _run_order(design, order), order or ROW_ORDER
    omitted, compared = candidates(design, order), groupings(design)
    error_strata = list(strata(model.whitened(model.sample_weights, rescale=False)))
    verdicts = [
        ("design", check_balance(design)),
        ("design", check_confounding(design, omitted)),
        ("variables", check_dominance(model, _ALPHA)),
        *(("variables", verdict) for verdict in check_counts(model)),
        *(("variables", verdict) for verdict in check_missing_values(model)),
    ]
    usable = [stratum for stratum in error_strata if stratum.checkable]
    alpha, outliers, summaries = _ALPHA / max(len(usable), 1), model.samples[:0], {}
    scaled = len(model.variables) * any(step.power != 0 for step in model.pipeline.scalings)
    cures = Cures(model)
    for stratum in usable:
        verdict, worst, clean = check_outliers(stratum, compared, alpha)
        of_stratum = [verdict]
        if clean.checkable:
            of_stratum += check_equal_variances(clean, compared, cures, alpha)
            of_stratum += check_normality(clean, scaled, cures, alpha)
            if order is not None:
                of_stratum += check_drift(design, clean, ranks, order, alpha)
            of_stratum += check_omissions(design, clean, omitted, alpha)
            of_stratum += check_structure(clean, alpha)
        verdicts += [(stratum.name, one) for one in of_stratum]
        summaries[stratum.name] = ResidualSummary.of(stratum, compared, ranks, worst)
        if stratum.name == RESIDUALS:
            outliers = stratum.labels[worst]
    notes += [
        f"The residuals of the {stratum.noun} were not checked: "
        + (f"they have {stratum.df} df, and need {LEAST_DF}." if stratum.df < LEAST_DF else "")
        + ("they are all zero." if stratum.df >= LEAST_DF else "")
        for stratum in error_strata
        if not stratum.checkable
    ]
    return Diagnosis(
        formula,
        _table(verdicts),
        outliers,
        summaries,
        order_name,
        [*copies, *notes],
        _reading=design.reading,
    )
