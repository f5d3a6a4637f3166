"""The robust test: which of its null distributions a design gets."""

from typing import Literal, TypeAlias

from ascakit.inference.resampling.engine import ResampledStatistic
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.partial_rotations import partly_rotated_z
from ascakit.inference.resampling.robust.sign_flips import sign_flipped, sign_flips_suffice
from ascakit.inference.resampling.robust.studentised import no_evidence, rotated_z
from ascakit.inference.resampling.shuffling import Shared

Resampler: TypeAlias = Literal["sign flips", "rotations", "partial rotations"]

# A whole rotation costs the cube of the rows. With this many, the default draws take a second.
MOST_ROTATED_ROWS = 64


def resampler_for(form: ZeroDiagonalForm) -> Resampler:
    """Choose the null distribution, from the design alone."""
    if sign_flips_suffice(form):
        return "sign flips"
    return "rotations" if form.rows.selection.shape[0] <= MOST_ROTATED_ROWS else "partial rotations"


def robust_statistic(
    problem: TermProblem,
    form: ZeroDiagonalForm,
    resampler: Resampler,
    wanted: int,
    seed: int,
    shared: Shared,
) -> ResampledStatistic:
    """Set up the test with the design's resampler."""
    if not (problem.ss or problem.units.residual_ss):
        return no_evidence(wanted)
    if resampler == "sign flips":
        return sign_flipped(problem, form, wanted, seed, shared)
    rotating = rotated_z if resampler == "rotations" else partly_rotated_z
    return rotating(problem, form, wanted, seed)
