"""Intervals for the loadings and scores of an effect: what the bootstrap and jackknife share."""

from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from ascakit._types import Floats
from ascakit.factorize.components import Components

_Bounds: TypeAlias = tuple[Floats, Floats]

LEAST_COSINE = 1e-3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Intervals(Components):
    """The components of an effect, with an interval for each loading and score.

    It has the attributes of :class:`~ascakit.factorize.Components`, and these.

    Attributes
    ----------
    loadings_low, loadings_high : DataFrame
        Variables x components.
    scores_low, scores_high : DataFrame
        Samples x components, like ``scores``: each sample has the interval of its level.
    confidence : float
        It holds for each interval apart.
    scheme : str
        What was resampled within what, or left out.
    """

    loadings_low: pd.DataFrame
    loadings_high: pd.DataFrame
    scores_low: pd.DataFrame
    scores_high: pd.DataFrame
    confidence: float
    scheme: str

    @classmethod
    def around(cls, whole: Components, loadings: _Bounds, scores: _Bounds, **own: Any) -> Self:
        """Label the low and high ends. No loading can lie beyond 1."""
        ends = {"loadings": np.clip(loadings, -1, 1), "scores": np.asarray(scores)}
        for part, pair in ends.items():
            like = getattr(whole, part)
            for end, values in zip(("low", "high"), pair, strict=True):
                own[f"{part}_{end}"] = pd.DataFrame(values, like.index, like.columns)
        shared = {field.name: getattr(whole, field.name) for field in fields(Components)}
        return cls(**shared, **own)


class Moments:
    """The mean and spread of refits around an estimate, with no refit kept in memory."""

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
    """Go a margin from the estimate, and on to `stretch` times these ends if that is further."""
    low, high = estimate - margin, estimate + margin
    return np.minimum(low, low * stretch), np.maximum(high, high * stretch)
