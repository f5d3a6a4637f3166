"""Draws whose every batch costs a pass over the rows, or over their pairs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ascakit._groups import spans
from ascakit._types import Floats, Ints
from ascakit.inference.resampling.draws import Signs
from ascakit.inference.resampling.engine import ResampledStatistic

_SIGNS_OF_OCTET = 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) - 1
_PLACE_OF_DRAW = np.arange(7, -1, -1, dtype=np.uint64)[:, None]
_MOST_SHUFFLES = 128
_EXPANDED_SIGNS = 1 << 16


@dataclass(frozen=True, eq=False)
class PassStatistic(ResampledStatistic):
    """A statistic whose batches are as large as memory allows: `per_pass` draws."""

    per_pass: int

    @classmethod
    def of(cls, test: ResampledStatistic, per_pass: int) -> "PassStatistic":
        """Give a permutation test another batch size."""
        per_pass = min(per_pass, _MOST_SHUFFLES)
        return cls(test.observed, test.draws, test.moments, test.statistic, test.shape, per_pass)

    @property
    def batch(self) -> int:
        """The number of draws in one pass."""
        return max(self.per_pass, 1)


class SignFlipKernel(NamedTuple):
    """One way to compute the robust test's sum over pairs under sign flips.

    Attributes
    ----------
    g_blocks : ndarray
        The diagonal blocks of G.
    step : callable
        The pass, from a batch of signs. Terms may share it.
    finish : callable
        From what the pass gives to this term's value in each draw.
    per_pass : int
        The number of draws in one pass.
    """

    g_blocks: Floats
    step: Callable[["SignBits"], Any]
    finish: Callable[[Any], Floats]
    per_pass: int


@dataclass(frozen=True, eq=False)
class SignBits:
    """Rows x draws of signs, with eight draws in a byte."""

    octets: NDArray[np.uint8]
    n_draws: int

    def take(self, rows: Ints) -> "SignBits":
        """Keep some rows."""
        return SignBits(self.octets.take(rows, axis=0), self.n_draws)

    def in_parts(self, size: int) -> Iterator[tuple[slice, "SignBits"]]:
        """Yield runs of `size` draws, a multiple of eight, with their places."""
        for draws in spans(self.n_draws, size):
            octets = self.octets[:, draws.start // 8 : -(-draws.stop // 8)]
            yield draws, SignBits(octets, draws.stop - draws.start)

    def expanded(self, rows: slice | Ints) -> Floats:
        """Return some rows as -1 and 1."""
        signs = _SIGNS_OF_OCTET.take(self.octets[rows], axis=0)
        return signs.reshape(len(signs), 8 * signs.shape[1])[:, : self.n_draws]


@dataclass(frozen=True)
class PackedSigns(Signs):
    """The same draws as `Signs`, in a 64th of the memory.

    Tests share them only if they take as many `per_pass`, so that none holds another back.
    """

    per_pass: int

    def batches(self, size: int) -> Iterator[SignBits]:  # type: ignore[override]
        """Yield the signs."""
        return map(self._repacked, self._bit_batches(size))

    def _repacked(self, raw: NDArray[np.uint8]) -> SignBits:
        """Turn eight rows in a byte into eight draws in a byte."""
        n_draws, n_bytes = raw.shape
        octets = np.empty((self.n_rows, -(-n_draws // 8)), dtype=np.uint8)
        for part in spans(octets.shape[1], max(_EXPANDED_SIGNS // (8 * n_bytes), 1)):
            count = part.stop - part.start
            bits = np.unpackbits(raw[8 * part.start : 8 * part.stop], count=64 * count * n_bytes)
            # A word holds the bits of eight rows, one in each byte, and shifts them all at once.
            words = bits.view(np.uint64).reshape(count, 8, n_bytes)
            words <<= _PLACE_OF_DRAW
            packed = np.bitwise_or.reduce(words, axis=1).view(np.uint8)
            octets[:, part] = packed[:, : self.n_rows].T
        return SignBits(octets, n_draws)
