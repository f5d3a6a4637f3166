"""The permutation test of the first principal response curve, and its robust floor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ascakit._groups import combine, constant_within, first_rows, group_means
from ascakit._linalg import compressed, squared_norm
from ascakit._progress import ProgressOption
from ascakit._types import Floats, Ints
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.relatives.time_courses import TimeCourses
from ascakit.inference.resampling.choice import Scheme, read_blocks
from ascakit.inference.resampling.draws import Arrangements, Permutations
from ascakit.inference.resampling.engine import Trial, null_distributions, p_value
from ascakit.inference.resampling.hypothesis import Hypothesis, hypothesis_on
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm, form_of, form_on
from ascakit.inference.resampling.robust.rows import Rows
from ascakit.inference.resampling.terms import run_tests


@dataclass(frozen=True, eq=False)
class _FirstAxis:
    """The statistic when units trade treatments. Their samples keep their times."""

    courses: TimeCourses
    unit: Ints
    values: Floats
    """Deviations from the time means, in no more columns than rows."""

    def cells(self, permutations: Ints) -> Ints:
        """Return draws x samples: the cell of each sample."""
        # A permutation moves the data, so the labels move by its inverse.
        treatments = self.courses.treatment.codes[first_rows(self.unit)][permutations.argsort()]
        return treatments[:, self.unit] * self.courses.shape[1] + self.courses.time.codes

    def statistic(self, cells: Ints) -> Floats:
        """Return F / (1 + F), in which ties survive an error that is tiny beside the effect."""
        from scipy.sparse import csc_array

        (n_draws, n_rows), n_cells = cells.shape, int(np.prod(self.courses.shape))
        places = (cells.T + n_cells * np.arange(n_draws)).ravel()
        counts = np.bincount(places, minlength=n_draws * n_cells)
        basis = csc_array(
            (counts[places] ** -0.5, places, np.arange(n_rows + 1) * n_draws),
            shape=(len(counts), n_rows),
        )
        fit = np.asarray(basis @ self.values).reshape(n_draws, n_cells, -1)
        if n_cells > fit.shape[2]:
            fit = fit.transpose(0, 2, 1)
        squares = np.linalg.eigvalsh(fit @ fit.transpose(0, 2, 1))
        df = n_rows - np.count_nonzero(counts.reshape(n_draws, -1), axis=1)
        error = np.maximum(squared_norm(self.values) - squares.sum(axis=1), 0) / np.maximum(df, 1)
        return np.asarray(squares[:, -1] / (squares[:, -1] + error))


def _check_testable(courses: TimeCourses) -> None:
    model, cure = courses.model, "Pass n_permutations=0 for the curves alone."
    if not model.design.space.residual_df:
        raise ValueError(f"No treatment has replicates, so there is no error to test by. {cure}")
    if model.n_imputed or model.pipeline.centrings:
        raise ValueError(
            "Filling missing values, or centring within levels, ties the samples to their "
            f"groups, so shuffling them would give a wrong p-value. {cure}"
        )


def _arrangements(courses: TimeCourses, unit: Ints, blocks: Any, *, by_time: bool) -> Arrangements:
    strata = read_blocks(courses.model.design, blocks).codes
    if not constant_within(strata, unit):
        raise ValueError(
            "blocks= would cut the subjects' series apart. Each must lie in one block."
        )
    first = first_rows(unit)
    parts = [strata[first], courses.time.codes[first]] if by_time else [strata[first]]
    arrangements = Arrangements(courses.treatment.codes[first], combine(parts, len(first)))
    if arrangements.count == 1:
        raise ValueError(
            f"{courses.treatment.name!r} is the same throughout each block, so no shuffle within "
            "blocks can test it. Leave out blocks=."
        )
    return arrangements


def first_axis_p_value(
    courses: TimeCourses,
    subject: str | None,
    blocks: Any,
    n_permutations: int,
    seed: int,
    progress: ProgressOption,
) -> tuple[float, Floats, Permutations]:
    """Shuffle the treatments among whole subjects, or else among the samples of each time."""
    _check_testable(courses)
    values, times = courses.model.tested.decomposition.values(), courses.time.codes
    values -= group_means(values, times)[times]
    values = compressed(values)
    unit = np.arange(len(values)) if subject is None else courses.series(subject)
    arrangements = _arrangements(courses, unit, blocks, by_time=subject is None)
    draws = Permutations(arrangements, n_permutations, seed)
    axis = _FirstAxis(courses, unit, np.ascontiguousarray(values))
    observed = float(axis.statistic(courses.cell[None])[0])
    shape = (1, len(values) + courses.counts.size * values.shape[1])
    trial = Trial(observed, draws, axis.cells, axis.statistic, shape)
    (null,) = null_distributions([trial], progress=progress)
    return float(p_value(observed, null, exact=draws.exact)), null, draws


def _series_form(hypothesis: Hypothesis, unit: Ints) -> ZeroDiagonalForm | None:
    """Take whole subjects as the clusters, with any covariance within them."""
    basis = np.asarray(hypothesis.space.row_basis)
    rows = Rows.in_clusters(unit, basis @ hypothesis.basis, basis @ hypothesis.nuisance())
    return form_on(rows.with_exact_fits_apart(), hypothesis)


def robust_p_value(
    courses: TimeCourses,
    subject: str | None,
    blocks: Any,
    n_permutations: int,
    seed: int,
    progress: ProgressOption,
) -> float:
    """Test the treatments within times, whatever their noise. NaN if the units are too few."""
    design, data = courses.model.design, courses.model.tested.decomposition
    term = max(design.terms.values(), key=lambda term: len(term.factors))
    strata = read_blocks(design, blocks)
    hypothesis = hypothesis_on(design, term, RESIDUALS).beside(strata)
    unit = np.arange(len(design)) if subject is None else courses.series(subject)
    form = _series_form(hypothesis, unit) if np.bincount(unit).max() > 1 else form_of(hypothesis)
    if form is None:
        return np.nan
    schemes = [Scheme(hypothesis, "robust", strata, form=form, clusters=str(subject))]
    tests = run_tests(
        design, data, schemes, n_permutations=n_permutations, seed=seed, progress=progress
    )
    return tests[term.name].p_value
