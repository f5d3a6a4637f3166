"""Scaled-to-maximum, aligned and reduced trajectories."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_choice, listing
from ascakit._groups import group_means
from ascakit._linalg import row_squares
from ascakit._result import Section
from ascakit._types import Floats, Ints
from ascakit.design.summary import levels_of
from ascakit.factorize.svd import leading_axes
from ascakit.methods.shared_steps import rounding_ss
from ascakit.methods.time_courses import Curves, TimeCourses, level_number

_LEAST_STANDARD_ERRORS = 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SMART(Curves):
    """The shapes of the treatments' courses, with their starting points and sizes removed.

    It has the attributes of :class:`Components`, and these.

    Attributes
    ----------
    curves : DataFrame
        (Treatment, time) x components: the mean trajectories, which start at zero.
    augmented_scores : DataFrame
        The samples, aligned and scaled as their treatment is.
    baseline : object
        The time at which the trajectories are aligned.
    aligned_by : str
        The factor whose levels had their own baseline subtracted.
    rescaled : bool
        Whether each treatment was divided by its size.
    magnitudes : DataFrame
        For each treatment: its ``size``, the largest distance of its mean from the baseline, and
        ``noise``, the root mean square distance that its errors alone would give at that time.
    """

    baseline: Any
    aligned_by: str
    rescaled: bool
    magnitudes: pd.DataFrame

    def _sections(self) -> Iterator[Section]:
        table = self.magnitudes
        yield from Curves._sections(self)
        scaled = "divided by its size" if self.rescaled else "left at its size"
        yield (
            f"Each {self.aligned_by} is aligned at {self.time} = {self.baseline}, and each "
            f"{self.treatment} is {scaled}."
        )
        yield table
        flat = table.index[table["size"] < _LEAST_STANDARD_ERRORS * table["noise"]]
        if self.rescaled and len(flat):
            yield f"Within twice the noise, which the scaling magnifies: {listing(flat)}."


def _aligned(courses: TimeCourses, owner: Ints, name: str, start: int) -> Floats:
    """Subtract from each sample the mean that its treatment, or its subject, starts from."""
    values, at_start = courses.model.decomposition.values(), courses.time.codes == start
    lacking = ~np.isin(owner, owner[at_start])
    if lacking.any():
        factor = courses.model.design.factor(name)
        absent = [factor.levels[code] for code in np.unique(factor.codes[lacking])]
        raise InputError(
            f"{name} {listing(absent)} has no sample at the baseline, {courses.time.name} = "
            f"{courses.time.levels[start]!r}. Drop it, or pass another baseline=."
        )
    values -= group_means(values[at_start], owner[at_start])[owner]
    return values


def _standard_errors(
    courses: TimeCourses, residuals: Floats, start: int, peak: Ints, paired: bool
) -> Floats:
    """Estimate the standard error of each treatment's peak, summed over the variables."""
    counts, every = courses.counts, np.arange(courses.shape[0])
    ss = np.bincount(courses.cell, row_squares(residuals), counts.size).reshape(counts.shape)
    df, weight = np.maximum(counts - 1, 0), 1 / counts[every, peak]
    if paired:  # the rows are changes already, and those at the baseline are no replicates
        ss[:, start] = df[:, start] = 0
    else:
        weight += 1 / counts[:, start]
    pooled = df.sum(axis=1)
    return np.asarray(np.sqrt(weight * ss.sum(axis=1) / np.where(pooled > 0, pooled, np.nan)))


def smart(
    responses: Any,
    design: Any,
    *,
    treatment: str,
    time: str,
    baseline: Any = None,
    subject: str | None = None,
    rescale: bool = True,
    n_components: int | None = None,
    preprocess: Any = (),
    scale: Any = None,
    missing: str = "raise",
) -> SMART:
    """Compare the shapes of treatments' courses, whatever their start and size (SMART).

    Each treatment's mean at the baseline is subtracted, and its course is divided by its largest
    distance from there. The mean courses are then reduced by a PCA that is not centred, so that
    all start at the origin.

    Parameters
    ----------
    responses, design : table
        As in :func:`ascakit.asca`.
    treatment, time : str
        Columns of the design. Both are read as factors.
    baseline : level, optional
        The default is the first level of `time`. Text sorts by the alphabet, so name it if the
        times are words such as ``"pre"`` and ``"post"``.
    subject : str, optional
        Subtract each subject's own baseline instead. Labels may restart in each treatment.
    rescale : bool
        With False the courses are aligned only, and keep their sizes.
    n_components : int, optional
        The default is all.
    preprocess, scale, missing : optional
        As in :func:`ascakit.asca`. They act on the variables, before the alignment.

    Returns
    -------
    SMART

    See Also
    --------
    prc : Compares the courses with that of a control.

    Notes
    -----
    A treatment that hardly moves, such as a control, becomes magnified noise: see `magnitudes`.

    References
    ----------
    Keun et al. (2004), Chem. Res. Toxicol. 17:579.

    Examples
    --------
    >>> import ascakit as ak
    >>> levels, effects = {"drug": 2, "day": 5}, {"day": 2}
    >>> data = ak.datasets.simulate("drug * day", levels, effects=effects, rng=0)
    >>> result = ak.smart(data.responses, data.design, treatment="drug", time="day")
    >>> float(result.curves.loc[("drug2", "day1"), "PC1"])
    0.0
    """
    check_choice("rescale", rescale, (True, False))
    courses = TimeCourses.fit(
        responses, design, treatment, time, preprocess=preprocess, scale=scale, missing=missing
    )
    start, treatments = level_number("baseline", courses.time, baseline), courses.treatment.codes
    owner = treatments if subject is None else courses.series(subject)
    aligned_by = courses.treatment.name if subject is None else str(subject)
    values = _aligned(courses, owner, aligned_by, start)
    means = courses.means(values)
    values -= means[treatments, courses.time.codes]
    means[:, start] = 0

    distances, rounding = np.linalg.norm(means, axis=2), rounding_ss(courses.model)
    sizes = distances.max(axis=1)
    constant = sizes**2 <= rounding
    sizes[constant] = means[constant] = 0
    peak = np.where(courses.counts > 0, distances, -1).argmax(axis=1)
    magnitudes = {
        "size": sizes,
        "noise": _standard_errors(courses, values, start, peak, subject is not None),
    }
    # A course that does not move has no shape, and its samples no scale.
    divisors = np.where(constant, np.inf, sizes) if rescale else np.ones_like(sizes)
    means /= divisors[:, None, None]
    core, rounding = means[courses.counts > 0], rounding / divisors.min() ** 2
    axes = leading_axes(core, n_components, repr(courses.name), rounding)
    residual_scores = values @ axes.loadings / divisors[treatments, None]
    levels = levels_of(courses.treatment)
    return SMART(
        method="SMART",
        **courses.fields(means @ axes.loadings, residual_scores, axes),
        explained_of="the scaled courses" if rescale else "the aligned courses",
        baseline=courses.time.levels[start],
        aligned_by=aligned_by,
        rescaled=rescale,
        magnitudes=pd.DataFrame(magnitudes, levels),
    )
