"""The rotation test: the term's basis is replaced by a uniformly random one (Langsrud 2005)."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from ascakit._types import Floats
from ascakit.inference.resampling.draws import batch_sizes
from ascakit.inference.resampling.engine import ResampledStatistic
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.shuffling import FRatio, orthonormal_statistic
from ascakit.inference.resampling.unit_data import UnitData


@dataclass(frozen=True)
class Rotations:
    """The leading rows of random orthonormal bases: draws x leading x columns."""

    dimension: int
    leading: int
    columns: int
    count: int
    seed: int
    exact = False

    @property
    def key(self) -> Hashable:
        """What the draws depend on."""
        return self

    def batches(self, size: int) -> Iterator[Floats]:
        """Yield the draws."""
        normals, squares = np.random.default_rng(self.seed).spawn(2)
        columns, rest = self.columns, self.dimension - self.leading
        # The other rows matter only through their cross-products, drawn as Bartlett's factor.
        stand_ins = min(rest, columns)
        diagonal = np.arange(stand_ins)
        for count in batch_sizes(self.count, size):
            gaussian = normals.standard_normal((count, self.leading + stand_ins, columns))
            triangle = gaussian[:, self.leading :]
            triangle *= np.triu(np.ones((stand_ins, columns)))
            lengths = squares.chisquare(rest - diagonal, (count, stand_ins))
            triangle[:, diagonal, diagonal] = np.sqrt(lengths)
            root = np.linalg.cholesky(gaussian.transpose(0, 2, 1) @ gaussian)
            yield gaussian[:, : self.leading] @ np.linalg.inv(root).transpose(0, 2, 1)


@dataclass(frozen=True)
class HaarFrames:
    """Uniformly random orthonormal columns, up to their signs: draws x dimension x columns.

    They are products of Householder reflections of normal vectors (Stewart 1980).
    """

    dimension: int
    columns: int
    count: int
    seed: int
    exact = False

    @property
    def key(self) -> Hashable:
        """What the draws depend on."""
        return self

    def batches(self, size: int) -> Iterator[Floats]:
        """Yield the draws."""
        from scipy.linalg.lapack import dorgqr

        rng = np.random.Generator(np.random.SFC64(self.seed))
        places = np.flatnonzero(np.triu(np.ones((self.columns, self.dimension))))
        for count in batch_sizes(self.count, size):
            vectors = np.zeros((count, self.columns, self.dimension))
            vectors.reshape(count, -1)[:, places] = rng.standard_normal((count, len(places)))
            first = vectors.diagonal(axis1=1, axis2=2)
            lengths = np.copysign(np.sqrt(np.einsum("ijk,ijk->ij", vectors, vectors)), first)
            scales = 1 + first / lengths
            vectors /= (first + lengths)[..., None]
            frames = vectors.swapaxes(1, 2)
            for frame, scale in zip(frames, scales, strict=True):
                dorgqr(frame, scale, overwrite_a=True)
            yield frames


def rotated_f(
    hypothesis: Hypothesis, units: UnitData, ratio: FRatio, wanted: int, seed: int
) -> ResampledStatistic:
    """Set up the test. Under rotation the data matter only through their eigenvalues."""
    data, dimension = units.reduced(hypothesis.basis), ratio.df + ratio.error_df
    eigenvalues = data.eigenvalues()
    eigenvalues = eigenvalues[np.argsort(-np.abs(eigenvalues))[:dimension]]

    def scatter(bases: Floats) -> Floats:
        return (bases.transpose(0, 2, 1) * eigenvalues) @ bases

    def statistic(matrices: Floats) -> Floats:
        return orthonormal_statistic(hypothesis, ratio, data.ss, matrices, ratio.df)

    draws = Rotations(dimension, len(eigenvalues), ratio.df, wanted, seed)
    return ResampledStatistic(
        ratio.observed, draws, scatter, statistic, (len(eigenvalues) + ratio.df, ratio.df)
    )
