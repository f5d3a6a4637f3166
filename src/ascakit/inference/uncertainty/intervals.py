"""Intervals for the loadings and scores of an effect: what the bootstrap and jackknife share."""

from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from ascakit._types import Floats
from ascakit.factorize.components import Components
from ascakit.inference.uncertainty.score_intervals import ScoreIntervals

_Bounds: TypeAlias = tuple[Floats, Floats]

LEAST_COSINE = 1e-3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Intervals(Components):
    """The components of an effect, with an interval for each loading and score.

    It has the attributes of :class:`~ascakit.factorize.Components`, and these. The loadings and
    percents are those of the whole model. ``scores`` are cross-validated, and so smaller than those
    of ``model.sca(term)``, which overfitting pushes away from zero.

    Attributes
    ----------
    loadings_low, loadings_high : DataFrame
        Variables x components.
    scores_low, scores_high : DataFrame
        Samples x components, like ``scores``: each sample has the interval of its level. It
        covers the level's true effect on loadings that were fitted without the units projected.
    confidence : float
        It holds for each interval apart.
    scheme : str
        What was resampled within what, or left out.
    n_folds : int
        The refits that the scores rest on.
    """

    loadings_low: pd.DataFrame
    loadings_high: pd.DataFrame
    scores_low: pd.DataFrame
    scores_high: pd.DataFrame
    confidence: float
    scheme: str
    n_folds: int

    @classmethod
    def around(
        cls, whole: Components, loadings: _Bounds, scores: ScoreIntervals, **own: Any
    ) -> Self:
        """Label the scores, and the low and high ends. No loading can lie beyond 1."""
        tables = {
            "loadings_low": np.clip(loadings[0], -1, 1),
            "loadings_high": np.clip(loadings[1], -1, 1),
            "scores": scores.scores,
            "scores_low": scores.scores - scores.margins,
            "scores_high": scores.scores + scores.margins,
        }
        for name, values in tables.items():
            like = whole.scores if name.startswith("scores") else whole.loadings
            own[name] = pd.DataFrame(values, like.index, like.columns).where(like.notna())
        shared = {field.name: getattr(whole, field.name) for field in fields(Components)}
        return cls(**shared | own, n_folds=scores.n_folds)

    def _scores_note(self) -> str:
        return f"Scores are cross-validated in {self.n_folds} folds, with t intervals."


class Moments:
    """The running mean and SD of refits around an estimate, with no refit kept in memory."""

    def __init__(self, origin: Floats) -> None:
        self.origin, self.count = origin, 0
        self._sum, self._squares = np.zeros_like(origin), np.zeros_like(origin)

    def add(self, refit: Floats) -> None:
        """Count one more refit."""
        deviation = refit - self.origin
        self._sum += deviation
        self._squares += deviation**2
        self.count += 1

    @property
    def mean(self) -> Floats:
        """The mean of the refits."""
        return self.origin + self._sum / self.count

    @property
    def sd(self) -> Floats:
        """Their standard deviation."""
        return np.sqrt(np.maximum(self._squares - self._sum**2 / self.count, 0) / (self.count - 1))


def stretched(estimate: Floats, margin: Floats, stretch: Floats) -> _Bounds:
    """Return ``estimate ± margin``, extended to `stretch` times each end if that is further out."""
    low, high = estimate - margin, estimate + margin
    return np.minimum(low, low * stretch), np.maximum(high, high * stretch)
