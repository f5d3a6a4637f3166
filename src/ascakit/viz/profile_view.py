"""What a profile or a trajectory shows: scores by group, along one variable."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_share
from ascakit._types import Floats, Ints
from ascakit.design.covariates import Covariate
from ascakit.factorize.components import Components, Projected
from ascakit.factorize.score_curves import ScoreCurves, covariates_in, in_own_units, score_curves
from ascakit.inference.permutation import PermutationTest
from ascakit.inference.uncertainty.cross_validated_scores import CrossValidatedScores
from ascakit.inference.uncertainty.intervals import Intervals
from ascakit.viz.courses import Abscissa, Courses, chosen_along
from ascakit.viz.encoding import Channel, Encoding, is_factor
from ascakit.viz.options import component_title
from ascakit.viz.score_evidence import has_fixed_levels, scores_title


@dataclass(frozen=True, eq=False)
class ProfileView:
    """What is drawn. The arrays are samples x components."""

    fitted: Floats
    observed: Floats | None
    bounds: tuple[Floats, Floats] | None
    confidence: float
    axis: Abscissa
    labels: pd.DataFrame
    """The variables that tell the groups apart."""
    groups: Courses
    title: str
    component_titles: list[str]
    curves: ScoreCurves | None
    """The fit between the samples, along a covariate."""

    @classmethod
    def of(
        cls,
        result: Components,
        names: list[str],
        along: Channel,
        subject: pd.Series | None,
        spacing: str,
        confidence: float | None,
        test: PermutationTest | None,
    ) -> Self:
        """Take some components of a result, and split its variables into an axis and groups."""
        covariates, along = _covariates(result, along)
        labels = in_own_units(result.labels, covariates)
        labels = labels.loc[:, [subject is None or name != subject.name for name in labels]]
        time = chosen_along(labels if along is not None else _within(labels, subject), along)
        labels = labels.loc[:, [name != time.name for name in labels]]
        axis = Abscissa.of(time, spacing)
        observed = None
        if isinstance(result, Projected) and result.augmented_with:
            observed = result.augmented_scores[names].to_numpy()
        bounds, confidence = _intervals(result, names, confidence)
        # Intervals at the samples' own values of other covariates would not belong to the curve.
        fits = axis.continuous and (bounds is None or len(_factors(labels)) == labels.shape[1])
        followed = (c for c in covariates if fits and np.array_equal(c.values, axis.places))
        return cls(
            result.scores[names].to_numpy(),
            observed,
            bounds,
            confidence,
            axis,
            labels,
            Courses.of(_factors(labels), axis.places),
            scores_title(result, test),
            [component_title(result, name) for name in names],
            next((score_curves(result, covariate, names) for covariate in followed), None),
        )

    def on_grid(self, encoding: Encoding) -> tuple[Self, Encoding]:
        """Return the view of the curves' points in place of the samples, if there are curves."""
        if (curves := self.curves) is None:
            return self, encoding
        rows, places, bounds = curves.rows, curves.places, self.bounds
        if bounds is not None:
            low, high = (
                curves.scores + self._between(b - self.fitted, rows, places) for b in bounds
            )
            bounds = low, high
        labels = self.labels.iloc[rows]
        axis = Abscissa.of(pd.Series(places, name=self.axis.column.name), "numeric")
        groups = Courses.of(_factors(labels), places)
        view = replace(
            self, fitted=curves.scores, observed=None, bounds=bounds, axis=axis, labels=labels
        )
        return replace(view, groups=groups), encoding.shared_within(self.groups.group).take(rows)

    def _between(self, values: Floats, rows: Ints, places: Floats) -> Floats:
        """Join the samples' values by straight lines, within each group."""
        joined, group = np.empty((len(rows), values.shape[1])), self.groups.group
        for path in self.groups.paths:
            own, x = group[rows] == group[path[0]], self.axis.places[path]
            joined[own] = np.column_stack([np.interp(places[own], x, v) for v in values[path].T])
        return joined


def _covariates(result: Components, along: Channel) -> tuple[list[Covariate], Channel]:
    """Find the covariates to show in their own units, and name `along` as they will be named.

    An expression of one column that `along` asks for, such as ``np.log(dose)``, stays as it is.
    """
    covariates = covariates_in(result)
    for covariate in covariates:
        if isinstance(along, str) and along in covariate.codes and along != covariate.name:
            if covariate.design.variables[along].centred.shape[1] > 1:
                return covariates, covariate.name
            return [other for other in covariates if other is not covariate], along
    return covariates, along


def _within(labels: pd.DataFrame, subject: pd.Series | None) -> pd.DataFrame:
    """Keep the variables that change within a subject, if there are any."""
    if subject is None:
        return labels
    changing = labels.groupby(subject.cat.codes.to_numpy()).nunique().max() > 1
    return labels.loc[:, changing] if changing.any() else labels


def _factors(labels: pd.DataFrame) -> list[pd.Series]:
    return [labels[name] for name in labels if is_factor(labels[name])]


def _intervals(
    result: Any, names: list[str], confidence: float | None
) -> tuple[tuple[Floats, Floats] | None, float]:
    """Ask a result for the bounds of each sample's level, and their confidence."""
    labels = result.labels
    if isinstance(result, CrossValidatedScores) and len(_factors(labels)) == labels.shape[1]:
        confidence = 0.95 if confidence is None else check_share("confidence", confidence)
        regions = result.ellipses("confidence", confidence, names)
        outlines = {level: region.outline() for level, region in regions.items()}
        ends = {level: (line.min(axis=0), line.max(axis=0)) for level, line in outlines.items()}
        each = np.array([ends[level] for level in labels.itertuples(index=False, name=None)])
        return (each[:, 0], each[:, 1]), confidence
    own = result.confidence if isinstance(result, Intervals) else None
    if confidence is not None and confidence != own:
        instead = f", or plot bootstrap(model, {result.term!r}, confidence={confidence!r}) instead"
        raise InputError(
            f"confidence={confidence!r} cannot be drawn from this result. Leave it out"
            f"{instead * (own is not None or has_fixed_levels(result))}."
        )
    if not isinstance(result, Intervals):
        return None, np.nan
    bounds = result.scores_low[names].to_numpy(), result.scores_high[names].to_numpy()
    return bounds, result.confidence


def subject_courses(view: ProfileView, subject: pd.Series) -> Courses:
    """Return the path of each subject, or explain why there is none."""
    size = np.abs(view.fitted).max()
    shared = np.allclose(view.fitted, view.groups.at_stops(view.fitted), rtol=0, atol=1e-9 * size)
    if view.observed is None and shared:
        raise InputError(
            "This result has scores for the groups only, so it cannot show subjects. Plot "
            "model.sca(term), or leave out subject=."
        )
    courses = Courses.of([*_factors(view.labels), subject], view.axis.places)
    if len(courses.paths) == len(courses.rows):
        raise InputError(
            f"No level of {subject.name!r} was measured at two places along "
            f"{view.axis.title!r}, so there is nothing to join. Check subject= and along=."
        )
    return courses
