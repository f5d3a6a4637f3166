"""The scores of a term with a covariate, as a curve for each group."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascakit._groups import first_rows
from ascakit._linalg import row_squares, squared_norm
from ascakit._tolerances import OUTSIDE_SPAN
from ascakit._types import Floats, Ints
from ascakit.design.covariate_grid import Interpolation
from ascakit.design.covariates import Covariate, NoCurveError, covariates_of
from ascakit.design.estimability import is_estimable
from ascakit.factorize.components import Components


@dataclass(frozen=True, eq=False)
class ScoreCurves:
    """The points of the curves, sorted by group and then along the covariate.

    Attributes
    ----------
    rows : ndarray
        For each point, a sample of its group.
    places : ndarray
        The covariate's values. A curve stays within those of its own group.
    scores : ndarray
        Points x components. NaN is not estimable.
    ticks : ndarray
        A few round values that are among the places.
    """

    rows: Ints
    places: Floats
    scores: Floats
    ticks: Floats


def covariates_in(result: Components) -> list[Covariate]:
    """Return the measured quantities behind a result's covariates."""
    design = result.origin.design if result.origin else result._design
    if design is None or len(design) != len(result.labels):
        return []
    return covariates_of(design, list(result.labels.columns))


def in_own_units(labels: pd.DataFrame, covariates: list[Covariate]) -> pd.DataFrame:
    """Replace the functions of each covariate by the covariate itself."""
    source = {name: covariate for covariate in covariates for name in covariate.codes}
    columns = (
        (source[name].name, source[name].values) if name in source else (name, labels[name].array)
        for name in labels
    )
    return pd.DataFrame(dict(columns), labels.index)


def _round_values(low: float, high: float) -> Floats:
    """Return the multiples in a range of 1, 2 or 5 times a power of ten: at most seven."""
    steps = 10 ** np.floor(np.log10((high - low) / 6)) * np.array([1, 2, 5, 10])
    step = steps[steps >= (high - low) / 6][0]
    return np.asarray(np.clip(step * np.arange(np.ceil(low / step), high // step + 1), low, high))


def score_curves(result: Components, covariate: Covariate, names: list[str]) -> ScoreCurves | None:
    """Evaluate the scores ``X b`` of some components between the samples, as ``X0 b``.

    The term's factors make the groups, and its other covariates are held at their means. Return
    None if the scores lie on no such curves: those of a random term, or of a Type I effect that is
    adjusted for other variables.
    """
    design, scores = covariate.design, result.scores[names].to_numpy()
    known = {*result.labels, *covariate.codes} & design.variables.keys()
    factors = [name for name, v in design.variables.items() if name in known and v.is_factor]
    terms = [name for name, term in design.terms.items() if term.variables <= known]
    random = any(design.terms[name].random for name in terms)
    if random or (known & {*covariate.entangled}) - {*factors} or np.isnan(scores).any():
        return None
    group, cell = design.levels(factors), design.space.cell
    rows, (low, high) = first_rows(group), covariate.ranges(group)
    ticks = _round_values(low.min(), high.max())
    try:
        grid = covariate.grid(np.concatenate([low, high, ticks]))
    except NoCurveError:
        return None
    at_grid = Interpolation.of(design._coder, terms, grid, cell[rows], factors)
    by_cell = scores[first_rows(cell)]
    left = squared_norm(at_grid.residuals(by_cell)) + squared_norm(scores - by_cell[cell])
    if left > OUTSIDE_SPAN * squared_norm(scores):
        return None
    curves = np.where(
        is_estimable(row_squares(at_grid.null_part))[:, None], at_grid(by_cell), np.nan
    )
    inside = ((low[:, None] <= grid.points) & (grid.points <= high[:, None])).ravel()
    places = np.tile(grid.points, len(rows))
    rows = rows.repeat(len(grid.points))
    return ScoreCurves(rows[inside], places[inside], curves[inside], ticks)
