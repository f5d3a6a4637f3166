"""Principal response curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import check_choice, check_count, listing
from ascakit._groups import group_means
from ascakit._linalg import row_squares, squared_norm
from ascakit._progress import ProgressOption
from ascakit._result import Section
from ascakit._types import Seed
from ascakit.factorize.relatives.shared_steps import rounding_ss
from ascakit.factorize.relatives.time_courses import Curves, TimeCourses, level_number
from ascakit.factorize.svd import leading_axes
from ascakit.inference.relatives.first_axis import first_axis_p_value, robust_p_value
from ascakit.inference.resampling.draws import fixed_seed
from ascakit.inference.resampling.engine import floor_remark

_NOT_ASKED = (
    "Not tested. Pass subject= if the same units were sampled again, or else independent=True."
)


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
        Of the first axis, by shuffling. It assumes that the treatments are equally noisy.
    robust_p_value : float
        Of the treatments within times, whatever their noise; NaN if the units are too few.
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
        yield self.inertia.to_frame().T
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
        raise ValueError(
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
    courses: TimeCourses,
    subject: str | None,
    blocks: Any,
    wanted: int,
    seed: int,
    progress: ProgressOption,
) -> dict[str, Any]:
    """Return the result's fields that describe the tests."""
    p_value, null, draws = first_axis_p_value(courses, subject, blocks, wanted, seed, progress)
    robust = robust_p_value(courses, subject, blocks, wanted, seed, progress)
    units = f"the samples of each {courses.time.name}"
    if subject is not None:
        units = f"{len(draws.arrangements.cells):,} whole series of {subject}"
    within = "" if blocks is None else ", within blocks"
    count = f"all {draws.count:,} arrangements" if draws.exact else f"{draws.count:,} draws"
    repeat = "" if draws.exact and np.isnan(robust) else f" Repeat with rng={seed}."
    notes = courses.model.pipeline.test_notes
    said = f"Shuffled {courses.treatment.name} among {units}{within}: {count}.{repeat}"
    # However large one treatment's effect is, p is about the chance that its units stay together.
    arrangements = draws.arrangements
    return {
        "published_p_value": p_value,
        "robust_p_value": robust,
        "scheme": " ".join([said, *notes]),
        "_shuffles_suffice": p_value
        > 2 * (arrangements.chance_together(arrangements.cells) + 1 / wanted),
        "_floors": (
            floor_remark(p_value, null, exact=draws.exact),
            floor_remark(robust, np.empty(wanted)),
        ),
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

    Notes
    -----
    The published test is exact if the treatment changes nothing, the noise included, but a
    treatment that only adds noise can make it significant. So ``p_value`` is never below that of
    the robust test of the treatments within times. That test decides alone once the published
    p-value is near the floor that few units put under it. It needs 3 error degrees of
    freedom, counted in subjects. With fewer, the published test stands.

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
        raise ValueError("subject= says that samples are repeated, and independent=True denies it.")
    courses = TimeCourses.fit(
        responses, design, treatment, time, preprocess=preprocess, scale=scale, missing=missing
    )
    fields = _curves(courses, _control(courses, control), n_components)
    fields |= {"published_p_value": np.nan, "robust_p_value": np.nan}
    fields["scheme"] = _NOT_ASKED if wanted else "Not tested."
    if wanted and (independent or subject is not None):
        fields |= _test(courses, subject, blocks, wanted, fixed_seed(rng), progress)
    return PRC(method="PRC", **fields)
