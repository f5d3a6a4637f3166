"""The one resampling loop, and the one p-value."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ascakit._progress import Progress, ProgressOption
from ascakit._types import Floats
from ascakit.inference.resampling.draws import Draws

_TIE = 1e-11
_CACHED_ENTRIES = 1 << 18
_MOST_ENTRIES = 1 << 22
_EFFICIENT_COLUMNS = 256


@dataclass(frozen=True, eq=False)
class Trial:
    """A statistic, and how to compute it for a batch of null draws.

    Attributes
    ----------
    observed : float
        The statistic of the data. Large values speak against the null hypothesis.
    draws : Draws
    moments : callable
        The costly step, from a batch of draws. Trials that hold the same callable share its work.
    statistic : callable
        From those moments to the statistic of each draw.
    shape : tuple of int
        The rows and columns that one draw moves, from which the batch size follows.
    """

    observed: float
    draws: Draws
    moments: Callable[[Any], Any]
    statistic: Callable[[Any], Floats]
    shape: tuple[int, int]

    @property
    def batch(self) -> int:
        """As many draws as fit in the cache, or as a matrix product needs to run at speed."""
        rows, columns = self.shape
        entries = max(rows * columns, 1)
        efficient = min(_EFFICIENT_COLUMNS * rows, _MOST_ENTRIES)
        return max(max(_CACHED_ENTRIES, efficient) // entries, 1)


def _statistics(trials: Sequence[Trial], draws: Any) -> list[Floats]:
    moments = {step: step(draws) for step in {trial.moments for trial in trials}}
    return [trial.statistic(moments[trial.moments]) for trial in trials]


def null_distributions(
    trials: Sequence[Trial], *, batch: int | None = None, progress: ProgressOption = False
) -> list[Floats]:
    """Compute each trial's statistic for all of its draws."""
    sharing: dict[Hashable, list[Trial]] = defaultdict(list)
    for trial in trials:
        sharing[trial.draws.key].append(trial)
    parts: dict[Trial, list[Floats]] = {trial: [] for trial in trials}
    with Progress(sum(trial.draws.count for trial in trials), "Null draws", progress) as bar:
        for group in sharing.values():
            batches = group[0].draws.batches(batch or min(trial.batch for trial in group))
            for found in map(partial(_statistics, group), batches):
                for trial, null in zip(group, found, strict=True):
                    parts[trial].append(null)
                    bar.advance(len(null))
    return [np.concatenate(parts[trial]) for trial in trials]


def smallest_p_value(null: Floats, *, exact: bool = False) -> float:
    """Return the floor of the p-value: no data could give less with these draws."""
    return float(p_value(null.max(), null, exact=True)) if exact else 1 / (len(null) + 1)


def floor_remark(p: float, null: Floats, *, exact: bool = False) -> str:
    """Return what to write after a p-value that is at its floor, and nothing after any other."""
    if not p <= smallest_p_value(null, exact=exact):
        return ""
    return f", the smallest possible with {'these samples' if exact else f'{len(null):,} draws'}"


def p_value(observed: float | Floats, null: Floats, *, exact: bool = False) -> Floats:
    """Return the share of draws, along the first axis, that reach the observed statistic.

    Random draws are joined by the observed one, so that the p-value is never zero. Values that
    differ by rounding alone are ties, and ties count.
    """
    if np.isnan(observed).any() or np.isnan(null).any():
        raise FloatingPointError("The test statistic is not a number, so there is no p-value.")
    threshold = observed * (1 - _TIE * np.sign(observed))
    added = 0 if exact else 1
    return np.asarray(((null >= threshold).sum(axis=0) + added) / (len(null) + added))
