"""Draws whose every batch costs a pass over the rows, or over their pairs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ascakit._types import Floats, Ints
from ascakit.design.stored import spans
from ascakit.inference.resampling.draws import Signs
from ascakit.inference.resampling.engine import Trial

_SIGNS_OF_OCTET = 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) - 1
_MOST_SHUFFLES = 128
_EXPANDED_ROWS = 512
_UNPACKED_BITS = 1 << 18


@dataclass(frozen=True, eq=False)
class PassTrial(Trial):
    """A trial with batches as large as memory allows. `room` is how many draws that is."""

    room: int

    @classmethod
    def of(cls, trial: Trial, room: int) -> "PassTrial":
        """Give a trial that shuffles another batch size."""
        parts = trial.observed, trial.draws, trial.moments, trial.statistic, trial.shape
        return cls(*parts, min(room, _MOST_SHUFFLES))

    @property
    def batch(self) -> int:
        """The number of draws in one pass."""
        return max(self.room, 1)


class Flips(NamedTuple):
    """One way to evaluate the robust test's form when the rows flip their signs.

    Attributes
    ----------
    own : ndarray
        The diagonal blocks of the rows' inner products.
    draws : type
        The packing of the signs that `step` takes.
    step : callable
        The pass, which terms may share.
    finish : callable
        From what the pass gives to this term's value in each draw.
    room : int
        The number of draws in one pass.
    """

    own: Floats
    draws: type[Signs]
    step: Callable[[Any], Any]
    finish: Callable[[Any], Floats]
    room: int


@dataclass(frozen=True, eq=False)
class SignBits:
    """Draws x rows of signs, with eight rows in a byte."""

    octets: NDArray[np.uint8]

    def expanded(self, rows: slice) -> Floats:
        """Return draws x consecutive rows of -1 and 1."""
        first, offset = divmod(rows.start, 8)
        signs = _SIGNS_OF_OCTET.take(self.octets[:, first : -(-rows.stop // 8)], axis=0)
        return signs.reshape(len(signs), -1)[:, offset : offset + rows.stop - rows.start]

    def picked(self, rows: Ints) -> Floats:
        """Return draws x any rows of -1 and 1."""
        return _SIGNS_OF_OCTET[self.octets[:, rows // 8], rows % 8]


@dataclass(frozen=True, eq=False)
class RowSignBits:
    """Draws x rows of signs, with eight draws in a byte, so that rows are easily rearranged."""

    octets: NDArray[np.uint8]
    n_draws: int

    def take(self, rows: Ints) -> "RowSignBits":
        """Keep some rows."""
        return RowSignBits(self.octets.take(rows, axis=1), self.n_draws)

    def expanded(self, rows: slice) -> Floats:
        """Return draws x consecutive rows of -1 and 1."""
        signs = _SIGNS_OF_OCTET.take(self.octets[:, rows].T, axis=0)
        return signs.reshape(len(signs), -1)[:, : self.n_draws].T


def signed_total(signs: SignBits | RowSignBits, values: Floats) -> Floats:
    """Add up a value for each row, with its sign in each draw."""
    blocks = spans(len(values), _EXPANDED_ROWS)
    return np.asarray(sum(signs.expanded(rows) @ values[rows] for rows in blocks))


@dataclass(frozen=True)
class PackedSigns(Signs):
    """The same draws as `Signs`, in a 64th of the memory."""

    def batches(self, size: int) -> Iterator[tuple[SignBits, Floats]]:  # type: ignore[override]
        """Yield the signs, and draws x uniform numbers."""
        return ((SignBits(octets), uniform) for octets, uniform in self._bit_batches(size))


@dataclass(frozen=True)
class RowPackedSigns(Signs):
    """The same draws again, packed row by row."""

    def batches(self, size: int) -> Iterator[tuple[RowSignBits, Floats]]:  # type: ignore[override]
        """Yield the signs, and draws x uniform numbers."""
        for raw, uniform in self._bit_batches(size):
            yield RowSignBits(self._repacked(raw), len(raw)), uniform

    def _repacked(self, raw: NDArray[np.uint8]) -> NDArray[np.uint8]:
        octets = np.zeros((-(-len(raw) // 8), self.n_rows), dtype=np.uint8)
        for part in spans(len(octets), max(_UNPACKED_BITS // self.n_rows, 1)):
            draws = raw[8 * part.start : 8 * part.stop]
            for bit in range(min(len(draws), 8)):
                flags = np.unpackbits(draws[bit::8], axis=1, count=self.n_rows)
                flags *= np.uint8(128 >> bit)
                octets[part][: len(flags)] |= flags
        return octets
