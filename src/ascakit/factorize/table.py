"""The ANOVA table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ascakit._linalg import complement
from ascakit._structured import Matrix
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS, TOTAL
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.missing.lost_levels import LostLevels
from ascakit.factorize.missing.observed import extra_ss, ss_over_observed_levels
from ascakit.factorize.partition import Partition


def ss_directions(design: Design, term: str) -> Matrix:
    """Return the coordinates along which a term's sum of squares is taken, as columns."""
    if design.ss_type == "simultaneous":
        return design.effect_map([term]).estimator.T
    return design.space.hypotheses[term]


def _observed_ss(design: Design, data: Decomposition, term: str) -> tuple[float, float]:
    """Return a term's extra sum of squares on each variable's observed rows, and its mean df."""
    assert data.missing_mask is not None
    space, terms = design.space, design.terms
    adjusted_for, hypothesis = space.adjusted_for[term], space.hypotheses[term]
    random = [name for name in adjusted_for if terms[name].random]
    # Only Type III adjusts a term for those that contain it, and then it adjusts for all.
    contained = any(term in terms[name].contains for name in random)
    if contained and (lost := LostLevels(design, data.missing_mask, random)):
        return ss_over_observed_levels(data, hypothesis, lost)
    return extra_ss(data, space.span(adjusted_for), hypothesis)


@dataclass(frozen=True)
class Squares:
    """Sums of squares over all variables, for the terms, the residuals and the total.

    With missing values, each variable adds what its observed rows give, and the degrees of freedom
    are means over the variables. The imputed table would overstate every effect.
    """

    ss: dict[str, float]
    df: dict[str, float]
    total_ss: float
    total_df: float

    @classmethod
    def of(cls, design: Design, data: Partition) -> Self:
        """Compute them from a fit."""
        ss = {name: data.ss(ss_directions(design, name)) for name in design.terms}
        ss[RESIDUALS] = data.residual_ss
        if data.missing_mask is None:
            return cls(ss, dict(design.df), data.total_ss, len(design) - 1)
        space, df, data = design.space, {}, data.table
        assert data.observed_df is not None
        for name, hypothesis in space.hypotheses.items():
            added, df[name] = _observed_ss(design, data, name)
            # The ratio is 1 unless the sums of squares are simultaneous, and so weighted.
            ss[name] = added * (ss[name] / imputed if (imputed := data.ss(hypothesis)) else 1)
        df[RESIDUALS], constant = float(data.observed_df.mean()), space.span(())
        explained, model_df = extra_ss(data, constant, complement(constant))
        return cls(ss, df, explained + ss[RESIDUALS], model_df + df[RESIDUALS])


def mean_squares(
    design: Design, ss: Mapping[str, float], df: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Divide by the degrees of freedom, where there are any: the design's, unless given."""
    return {
        name: ss[name] / count if count else np.nan for name, count in (df or design.df).items()
    }


def _f_ratios(design: Design, ms: Mapping[str, float]) -> dict[str, float]:
    """Divide each mean square by its error term. A negative or absent error gives NaN."""
    ratios = {}
    for name, error in design.error_terms.items():
        denominator = float(error.mean_square(ms)) if error else np.nan
        if denominator == 0:
            ratios[name] = np.inf if ms[name] else np.nan
        else:
            ratios[name] = ms[name] / denominator if denominator > 0 else np.nan
    return ratios


def table_columns(design: Design, squares: Squares) -> dict[str, list[object]]:
    """Return the columns of the table, whose rows are the terms, the residuals and the total."""
    ms = mean_squares(design, squares.ss, squares.df)
    every_ss = [*squares.ss.values(), squares.total_ss]
    return {
        "ss": [*every_ss],
        "percent": [100 * (part / squares.total_ss) for part in every_ss],
        "df": [*squares.df.values(), squares.total_df],
        "ms": [*ms.values(), np.nan],
        "f": [*_f_ratios(design, ms).values(), np.nan, np.nan],
        "error_term": [*map(str, design.error_terms.values()), "", ""],
    }


def anova_table(design: Design, squares: Squares) -> pd.DataFrame:
    """Tabulate sums of squares."""
    return pd.DataFrame(table_columns(design, squares), index=[*squares.ss, TOTAL])
