"""Principal response curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_choice, check_count, listing
from ascakit._groups import combine, constant_within, first_rows, group_means
from ascakit._linalg import compressed, row_squares, squared_norm
from ascakit._progress import ProgressOption
from ascakit._result import Section
from ascakit._types import Floats, Ints, Seed
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.svd import leading_axes
from ascakit.inference.resampling.choice import Scheme, read_blocks
from ascakit.inference.resampling.draws import Arrangements, Permutations
from ascakit.inference.resampling.engine import NullDistribution, ResampledStatistic, Resampling
from ascakit.inference.resampling.hypothesis import hypothesis_on
from ascakit.inference.resampling.robust.form import form_of, form_on_clusters
from ascakit.inference.resampling.terms import FitUnderTest, Outcome
from ascakit.methods.shared_steps import rounding_ss
from ascakit.methods.time_courses import Curves, TimeCourses, level_number

_NOT_ASKED = (
    "Not tested. Pass subject= if the same units were sampled again, or else independent=True."
)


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
        """Return F / (1 + F), in which ties survive an error that is tiny next to the effect."""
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
        raise InputError(f"No treatment has replicates, so there is no error to test by. {cure}")
    if model.n_imputed or model.pipeline.centrings:
        raise InputError(
            "Imputing missing values, or centring within levels, ties the samples to their "
            f"groups, so shuffling them would give a wrong p-value. {cure}"
        )


def _arrangements(courses: TimeCourses, unit: Ints, blocks: Any, *, by_time: bool) -> Arrangements:
    strata = read_blocks(courses.model.design, blocks).codes
    if not constant_within(strata, unit):
        raise InputError(
            "blocks= would cut the subjects' series apart. Each must lie in one block."
        )
    first = first_rows(unit)
    parts = [strata[first], courses.time.codes[first]] if by_time else [strata[first]]
    arrangements = Arrangements(courses.treatment.codes[first], combine(parts, len(first)))
    if arrangements.count == 1:
        raise InputError(
            f"{courses.treatment.name!r} is the same throughout each block, so no shuffle within "
            "blocks can test it. Leave out blocks=."
        )
    return arrangements


def _first_axis_test(
    courses: TimeCourses, fit: FitUnderTest, unit: Ints, draws: Permutations, resampling: Resampling
) -> NullDistribution:
    """Shuffle the treatments among whole subjects, or else among the samples of each time."""
    values, times = fit.data.table.values(), courses.time.codes
    values -= group_means(values, times)[times]
    axis = _FirstAxis(courses, unit, np.ascontiguousarray(compressed(values)))
    observed = float(axis.statistic(courses.cell[None])[0])
    shape = (1, len(values) + courses.counts.size * axis.values.shape[1])
    return resampling.test(ResampledStatistic(observed, draws, axis.cells, axis.statistic, shape))


def _robust_test(
    fit: FitUnderTest, unit: Ints, subject: str | None, blocks: Any, resampling: Resampling
) -> Outcome | None:
    """Test the treatments within times, whatever their variances, unless the units are too few."""
    term = max(fit.design.terms.values(), key=lambda term: len(term.factors))
    strata = read_blocks(fit.design, blocks)
    hypothesis = hypothesis_on(fit.design, term, RESIDUALS).with_blocks(strata)
    form = (
        form_on_clusters(hypothesis, unit) if np.bincount(unit).max() > 1 else form_of(hypothesis)
    )
    schemes = [Scheme(hypothesis, "robust", strata, form=form, clusters=str(subject))]
    return None if form is None else fit.run(schemes, resampling)[term.name]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PRC(Curves):
    """Each treatment's difference from the control through time, along common axes.

    It has the attributes of :class:`Components`, and these. `loadings` are the variables'
    weights, at unit length; `scores` give each sample the value of its curve.

    Attributes
    ----------
    curves : DataFrame
        (Treatment, time) x components, in the units of the preprocessed data.
    augmented_scores : DataFrame
        Each sample's own difference from the control's mean at its time.
    control : object
        The level whose curve is zero.
    eigenvalues : Series
        Each axis's sum of squares over n - 1.
    inertia : Series
        The ``total`` variance, and the parts of time (``conditional``), of the treatments at
        each time (``constrained``) and of the ``residual``.
    f : float
        The first axis's sum of squares over the residual mean square.
    published_p_value : float
        Of the first axis, by shuffling. It assumes that the treatments have equal variances.
    robust_p_value : float
        Of the treatments within times, whatever their variances; NaN if the units are too few.
    scheme : str
        What was shuffled, how often, and the seed that repeats it.
    """

    control: Any
    eigenvalues: pd.Series
    inertia: pd.Series
    f: float
    published_p_value: float
    robust_p_value: float
    scheme: str
    _shuffles_suffice: bool = True
    _floors: tuple[str, str] = "", ""

    @property
    def p_value(self) -> float:
        """That of the test that `decided_by` names."""
        return self.robust_p_value if self.decided_by == "robust" else self.published_p_value

    @property
    def decided_by(self) -> str:
        """The test with the larger p-value, or the robust one if shuffles have hit their floor."""
        if np.isnan(self.robust_p_value):
            return "" if np.isnan(self.published_p_value) else "first axis"
        published = self._shuffles_suffice and self.published_p_value >= self.robust_p_value
        return "first axis" if published else "robust"

    def _first_curves(self) -> pd.DataFrame:
        """Tabulate treatments x times, in the order of their levels."""
        treatments, times = (self.labels[name].cat.categories for name in self.labels)
        return self.curves["PC1"].unstack().reindex(index=treatments, columns=times)

    def _sections(self) -> Iterator[Section]:
        yield from Curves._sections(self)
        yield self.inertia.to_frame()
        yield f"PC1, as the difference from {self.treatment} = {self.control}:"
        yield self._first_curves()
        if self.decided_by:
            published = f"{self.published_p_value:.4g}{self._floors[0]}"
            yield f"First axis: F = {self.f:.4g}, published p = {published}."
            if np.isnan(self.robust_p_value):
                yield "Too few units for the robust test, so this p assumes equal variances."
            else:
                robust = f"{self.robust_p_value:.4g}{self._floors[1]}"
                yield f"Allowing for unequal variances: robust p = {robust}."
            yield f"p = {self.p_value:.4g}, decided by the {self.decided_by} test."
        yield self.scheme


def _control(courses: TimeCourses, wanted: Any) -> int:
    control = level_number("control", courses.treatment, wanted)
    if absent := [courses.time.levels[i] for i in np.flatnonzero(courses.counts[control] == 0)]:
        raise InputError(
            f"The control {courses.treatment.levels[control]!r} has no sample at "
            f"{courses.time.name} {listing(absent)}. Drop those times, or pass another control=."
        )
    return control


def _curves(courses: TimeCourses, control: int, n_components: int | None) -> dict[str, Any]:
    """Return all fields of the result but those of the test."""
    values, times, counts = courses.model.decomposition.values(), courses.time.codes, courses.counts
    time_means = group_means(values, times)
    values -= time_means[times]
    means = courses.means(values)
    values -= means[courses.treatment.codes, times]
    core = (np.sqrt(counts)[:, :, None] * means)[counts > 0]
    axes = leading_axes(core, n_components, repr(courses.name), rounding_ss(courses.model))
    centres = means @ axes.loadings
    fields = courses.fields(centres - centres[control], values @ axes.loadings, axes)

    error, error_df, df = squared_norm(values), len(times) - len(core), len(times) - 1
    of_time = float(counts.sum(axis=0) @ row_squares(time_means))
    ss = {"conditional": of_time, "constrained": axes.total_ss, "residual": error}
    return fields | {
        "explained_of": "the treatment effect",
        "control": courses.treatment.levels[control],
        "eigenvalues": pd.Series(axes.ss / df, fields["scores"].columns),
        "inertia": pd.Series({"total": sum(ss.values()), **ss}, name="inertia") / df,
        "f": float(axes.ss[0] * error_df / error) if error_df and error else np.nan,
    }


def _test(
    courses: TimeCourses, subject: str | None, blocks: Any, resampling: Resampling
) -> dict[str, Any]:
    """Return the result's fields that describe the tests."""
    _check_testable(courses)
    fit, wanted = FitUnderTest.of(courses.model), resampling.n_permutations
    unit = np.arange(len(fit.design)) if subject is None else courses.series(subject)
    arrangements = _arrangements(courses, unit, blocks, by_time=subject is None)
    draws = Permutations(arrangements, wanted, resampling.seed)
    published = _first_axis_test(courses, fit, unit, draws, resampling)
    robust = _robust_test(fit, unit, subject, blocks, resampling)

    units = f"the samples of each {courses.time.name}"
    if subject is not None:
        units = f"{len(arrangements.cells):,} whole series of {subject}"
    within = "" if blocks is None else ", within blocks"
    count = f"all {draws.count:,} arrangements" if draws.exact else f"{draws.count:,} draws"
    repeat = "" if draws.exact and not robust else f" Repeat with rng={resampling.seed}."
    scheme = f"Shuffled {courses.treatment.name} among {units}{within}: {count}.{repeat}"
    # However large one treatment's effect is, p is about the chance that its units stay together.
    floor = arrangements.chance_together(arrangements.cells) + 1 / wanted
    return {
        "published_p_value": published.p_value,
        "robust_p_value": robust.p_value if robust else np.nan,
        "scheme": " ".join([scheme, *courses.model.responses.notes, *fit.notes]),
        "_shuffles_suffice": published.p_value > 2 * floor,
        "_floors": (published.floor_remark(), robust.floor_remark() if robust else ""),
    }


def prc(
    responses: Any,
    design: Any,
    *,
    treatment: str,
    time: str,
    control: Any = None,
    subject: str | None = None,
    independent: bool = False,
    n_components: int | None = None,
    preprocess: Any = (),
    scale: Any = None,
    missing: str = "raise",
    n_permutations: int = 999,
    blocks: Any = None,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> PRC:
    """Show how treatments depart from a control through time (principal response curves).

    The axes are those of a partial RDA of the treatment-by-time means, conditioned on time. The
    first axis is tested if `subject` or `independent` says what may be shuffled.

    Parameters
    ----------
    responses, design : table
        As in :func:`ascakit.asca`.
    treatment, time : str
        Columns of the design. Both are read as factors.
    control : level, optional
        The default is the first level of `treatment`. It moves the curves, but not the axes.
    subject : str, optional
        The column of the units that were sampled repeatedly. Whole series trade treatments in
        the test. They may be incomplete, and labels may restart in each treatment.
    independent : bool
        Say that every sample is a unit of its own. Samples then trade treatments within a time.
    n_components : int, optional
        The default is all.
    preprocess, scale, missing : optional
        As in :func:`ascakit.asca`. Data with missing values cannot be tested.
    n_permutations : int
        The number of random draws, or 0 for no test. If no more arrangements exist, all are used.
    blocks, rng, progress : optional
        As in :func:`ascakit.permutation_test`.

    Returns
    -------
    PRC

    See Also
    --------
    smart : Compares the shapes of the courses.
    partial_rda : The constrained axes of any term.

    Notes
    -----
    The published test is exact if the treatment changes nothing, the variance included, but a
    treatment that only adds variance can make it significant. So ``p_value`` is never below that
    of the robust test of the treatments within times. That test decides alone once the published
    p-value is near the smallest that so few units allow. It needs 3 error degrees of freedom,
    counted in subjects. With fewer, the published test stands.

    References
    ----------
    Van den Brink & ter Braak (1999), Environ. Toxicol. Chem. 18:138.

    Examples
    --------
    >>> import ascakit as ak
    >>> levels, effects = {"dose": 3, "week": 4}, {"dose:week": 1}
    >>> data = ak.datasets.simulate("dose * week", levels, effects=effects, rng=0)
    >>> result = ak.prc(
    ...     data.responses, data.design, treatment="dose", time="week", independent=True, rng=0
    ... )
    >>> result.curves["PC1"].unstack().shape, result.p_value
    ((3, 4), 0.001)
    """
    check_choice("independent", independent, (True, False))
    wanted = check_count("n_permutations", n_permutations, least=0)
    if independent and subject is not None:
        raise InputError("subject= says that samples are repeated, and independent=True denies it.")
    courses = TimeCourses.fit(
        responses, design, treatment, time, preprocess=preprocess, scale=scale, missing=missing
    )
    fields = _curves(courses, _control(courses, control), n_components)
    fields |= {"published_p_value": np.nan, "robust_p_value": np.nan}
    fields["scheme"] = _NOT_ASKED if wanted else "Not tested."
    if wanted and (independent or subject is not None):
        fields |= _test(courses, subject, blocks, Resampling.of(wanted, rng, progress))
    return PRC(method="PRC", **fields)
