"""The rotation test of Z, where a whole rotation for every draw would take too long.

The observed Z is that of `studentised.py`. A draw rotates only what the law of large numbers does
not average out: the few *influential* rows that carry most of T's variance, and each eigenvector's
share in the term. The other rows enter the root by their expectation given these. A few whole
*pilot* rotations show how the true square varies about that prediction, and each draw multiplies it
by a scaled chi-square with the same mean and variance (Satterthwaite 1946).
"""

from collections.abc import Hashable, Iterator
from copy import copy
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from ascakit._interrupts import interruptibly
from ascakit._linalg import (
    orthonormal_frames,
    row_squares,
    squared_norm,
    subtract_product,
    transposed,
)
from ascakit._structured import Structured, dense
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats, Ints
from ascakit.inference.resampling.draws import batch_sizes
from ascakit.inference.resampling.engine import ResampledStatistic
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.strips import StripStatistic
from ascakit.inference.resampling.robust.studentised import (
    Clusters,
    Statistic,
    no_evidence,
    nonzero,
    observed_z,
    squared_root,
    studentised,
)
from ascakit.inference.resampling.robust.unit_rows import UnitRows
from ascakit.inference.resampling.rotation import Rotations

# These trade time against the accuracy of the draws. None changes the observed statistic.
_MOST_INFLUENTIAL_ROWS, _LEAST_INFLUENCE = 20, 0.01
_USUAL_PILOTS, _DRAWS_PER_PILOT = 20, 50
_LEAST_PILOTS, _PILOT_OPERATIONS = 3, 4e10
_PILOT_ENTRIES, _MOST_FRAME_ENTRIES = 1 << 22, 1 << 23


class _Rotated(NamedTuple):
    """What the prediction needs of some rotations, along the first axis.

    Attributes
    ----------
    frames : ndarray
        The coordinates of G's eigenvectors along the influential directions.
    in_term : ndarray
        Each eigenvector's squared length in the rest of the term; last, those of G's null space.
    """

    frames: Floats
    in_term: Floats


class _Predicted(NamedTuple):
    """For some rotations: T without its normal term, and the square of its root.

    Attributes
    ----------
    mean_square : ndarray
        The residual mean square.
    log_ratio : ndarray
        The logarithm of the mean diagonal entry of G^2 in the residuals, over that in all of R.
    """

    numerator: Floats
    square: Floats
    mean_square: Floats
    log_ratio: Floats


def _influential(shares: Floats, sizes: Ints) -> Ints:
    """Choose the clusters with the largest shares of T's variance, unless they tie with others."""
    order = np.argsort(-shares, kind="stable")
    first_left = order[np.searchsorted(sizes[order].cumsum(), _MOST_INFLUENTIAL_ROWS, "right")]
    return np.flatnonzero(
        shares > max(shares[first_left] * (1 + 1e-6), _LEAST_INFLUENCE * shares.sum())
    )


def _span(columns: Floats) -> Floats:
    """Return a basis of some columns of a projector, which rounding cannot rotate."""
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    left = left[:, singular**2 > NEGLIGIBLE]
    start = np.random.default_rng(0).standard_normal(left.shape)
    return left @ orthonormal_frames(left.T @ start) if left.size else left


def _bordered(block: Floats, of_rows: Floats, of_columns: Floats, chosen: Ints) -> Floats:
    """Add a last row and column to a block of a matrix, with the sums of all its other entries."""
    right, below = of_rows[chosen] - block.sum(axis=1), of_columns[chosen] - block.sum(axis=0)
    corner = of_rows.sum() - of_rows[chosen].sum() - below.sum()
    return np.asarray(np.block([[block, right[:, None]], [below, corner]]).clip(0))


class _Prediction:
    """Z's two parts, from the influential directions and the expectations of the rest.

    The directions span the influential rows of H, and then those of M. The other clusters count
    as one, which comes last in `A2` and `A2_shown` (see `PairWeights`). G is centred on its mean
    eigenvalue.
    """

    def __init__(self, statistic: StripStatistic, eigenvalues: Floats) -> None:
        rows, clusters = statistic.rows, statistic.clusters
        self.df, self.rank = statistic.term.shape[1], round(statistic.R.trace())
        self.own_weights = clusters.a_diagonal
        self._centre(eigenvalues)
        a2_sums = statistic.shares - self.own_weights**2
        shown_down, shown_across = np.zeros((2, rows.n_clusters))
        for _, weights, multiple in statistic.strips():
            shown_down[weights.down] = multiple * weights.A2_shown.sum(axis=1)
            shown_across += multiple * weights.A2_shown.sum(axis=0)
        chosen = _influential(statistic.shares, rows.sizes)
        self._take_block(statistic, chosen)
        empty = np.empty((0, 0))
        self.A2 = _bordered(
            self.block.weights.A2 if self.block else empty, a2_sums, a2_sums, chosen
        )
        self.A2_shown = _bordered(
            self.block.weights.A2_shown if self.block else empty, shown_down, shown_across, chosen
        )
        self._split_form(statistic, statistic.shares.sum())
        in_term = rows.cluster_means(row_squares(statistic.term)) / clusters.r_diagonal
        others = np.delete([in_term, shown_down + NEGLIGIBLE * a2_sums.mean()], chosen, axis=1)
        self.term_share = np.average(others[0], weights=others[1])

    def _centre(self, eigenvalues: Floats) -> None:
        self.mean = eigenvalues.sum() / self.rank
        self.centred = np.append(eigenvalues, 0) - self.mean
        self.ss = squared_norm(self.centred) + (self.rank - len(self.centred)) * self.mean**2

    def for_eigenvalues(self, eigenvalues: Floats) -> Self:
        """Predict for another G."""
        other = copy(self)
        other._centre(eigenvalues)
        return other

    def _take_block(self, statistic: StripStatistic, chosen: Ints) -> None:
        rows, clusters = statistic.rows, statistic.clusters
        picked = np.flatnonzero(np.isin(rows.cluster, chosen))
        A, R, M = (dense(matrix[picked]) for matrix in (statistic.A, statistic.R, statistic.M))
        of_term, cluster = _span((R - M).T), chosen.searchsorted(rows.cluster[picked])
        self.directions, self.n_term = np.hstack([of_term, _span(M.T)]), of_term.shape[1]
        subset = Clusters(*(getattr(clusters, field.name)[chosen] for field in fields(clusters)))
        matrices = A[:, picked], R[:, picked], M[:, picked]
        self.block = Statistic(*matrices, cluster, subset) if len(chosen) else None
        self.rows_of_r = self.directions[picked]
        self.rows_of_m = self.rows_of_r * (np.arange(self.directions.shape[1]) >= self.n_term)
        self.averages = np.eye(len(chosen))[cluster] / rows.sizes[chosen]

    def _split_form(self, statistic: StripStatistic, squared_size: float) -> None:
        """Split A: influential directions, multiples of H and M on the rest, and a remainder."""
        self.form = self.directions.T @ (statistic.A @ self.directions)
        in_term = (statistic.term.T @ statistic.A @ statistic.term).trace()
        traces = np.array([in_term, self.own_weights.sum() - in_term]) - self._traces(self.form)
        self.rest_df = [self.df, self.rank - self.df] - self._traces(np.eye(len(self.form)))
        self.multiples = traces / np.maximum(self.rest_df, 1)
        rest_ss = max(squared_size - squared_norm(self.form) - self.rest_df @ self.multiples**2, 0)
        self.remainder_sd = np.sqrt(2 * rest_ss * self.ss / ((self.rank - 1) * (self.rank + 2)))

    def _traces(self, block: Floats) -> Floats:
        """Return a block's traces in the directions of H and in those of M."""
        diagonal = block.diagonal(axis1=-2, axis2=-1)
        return np.array([part.sum(axis=-1) for part in np.split(diagonal, [self.n_term], axis=-1)])

    def _power(self, drawn: _Rotated, power: int) -> tuple[Floats, Floats]:
        """Return G or G^2 in the influential directions, and its whole traces in H and in M."""
        values, frames = self.centred**power, drawn.frames
        block = transposed(frames) * (values[:-1] - values[-1]) @ frames
        block += values[-1] * np.eye(frames.shape[2])
        in_term = drawn.in_term @ values + self._traces(block)[0]
        return block, np.array([in_term, (power - 1) * self.ss - in_term])

    def __call__(self, drawn: _Rotated) -> _Predicted:
        (G, traces), (G2, traces2) = self._power(drawn, 1), self._power(drawn, 2)
        numerator = np.tensordot(G, self.form) + self.multiples @ (traces - self._traces(G))
        numerator += self.own_weights.sum() * self.mean
        error_df, mean_g2 = self.rank - self.df, self.ss / self.rank
        mean_square = self.mean + traces[1] / error_df
        # E X_ij^2 is the product of the i-th and j-th diagonal entries of G^2, over its trace.
        g2_in_m = np.maximum(traces2[1] / error_df, NEGLIGIBLE * mean_g2)
        g2_in_r = self.term_share * traces2[0] / self.df + (1 - self.term_share) * g2_in_m
        v, down, across = mean_square[:, None], g2_in_r[:, None], g2_in_m[:, None]
        of_x, far_pairs = np.zeros(len(G)), self.A2_shown.copy()
        if self.block is not None:
            clusters, far_pairs[:-1, :-1] = self.block.clusters, 0
            X, influential_v = self.block.centred_products(self.rows_of_r @ G @ self.rows_of_m.T)
            v = np.hstack([np.where(clusters.unreplicated, v, influential_v + self.mean), v])
            of_x += self.block.weights.sums(X, influential_v)[0]
            of_r, of_m = ((side @ G2 * side).sum(-1) for side in (self.rows_of_r, self.rows_of_m))
            down = np.hstack([of_r @ self.averages / clusters.r_diagonal, down])
            across = np.hstack([of_m @ self.averages / clusters.m_diagonal, across])
        of_x += (down @ far_pairs * across).sum(-1) / self.ss
        of_v, of_v_shown = ((np.abs(v) @ w * np.abs(v)).sum(-1) for w in (self.A2, self.A2_shown))
        square = squared_root(np.array([of_x, of_v, of_v_shown]))
        square += squared_norm(self.own_weights) * g2_in_m**2 / self.ss
        return _Predicted(numerator, square, mean_square, np.log(g2_in_m / mean_g2))


@dataclass(frozen=True)
class _Pilots:
    """How whole rotations differ from their prediction.

    The true square over the predicted one is ``exp(slope * log_ratio)`` times a chi-square with
    this `mean` and `df`. The borrowed variance exceeds the mean square by a normal `excess`.
    """

    slope: float
    mean: float
    df: float
    excess: tuple[float, float]

    @classmethod
    def of(
        cls,
        statistic: StripStatistic,
        prediction: _Prediction,
        eigenvalues: Floats,
        wanted: int,
        seed: int,
    ) -> Self:
        """Rotate in proportion to the draws, as far as a fixed number of operations allows."""
        term, n_rows = statistic.term, len(statistic.term)
        # Fewer eigenvalues save memory, and only make the ratio of the squares vary a little more.
        eigenvalues = eigenvalues[:: -(-n_rows * len(eigenvalues) // _MOST_FRAME_ENTRIES)]
        prediction, width = prediction.for_eigenvalues(eigenvalues), len(eigenvalues)
        cost = n_rows**2 * (4 * width + 200 + 2 * (n_rows - prediction.rank + prediction.df))
        affordable = max(int(_PILOT_OPERATIONS / cost), _LEAST_PILOTS)
        count = min(max(wanted // _DRAWS_PER_PILOT, _USUAL_PILOTS), affordable)
        thin = isinstance(statistic.M, Structured)
        entries = n_rows * (min(n_rows, 3 * width + 100) if thin else n_rows)
        rng, nuisance = np.random.default_rng([seed, 1]), statistic.nuisance

        def rotations(size: int) -> Floats:
            normals = rng.standard_normal((size, n_rows, width))
            for matrix in normals:
                subtract_product(matrix, nuisance, nuisance.T @ matrix)
            return orthonormal_frames(normals)

        def compared(every_q: Floats) -> list[Floats]:
            frames = transposed(every_q) @ prediction.directions
            in_term = np.square(term.T @ every_q).sum(axis=1)
            in_term -= np.square(frames[..., : prediction.n_term]).sum(axis=2)
            null_space = prediction.rest_df[0] - in_term.sum(axis=1)
            predicted = prediction(_Rotated(frames, np.column_stack([in_term, null_space])))
            every_gm = [statistic.cross_products(Q, eigenvalues) for Q in every_q]
            squares, borrowed = statistic.roots(every_gm)
            excess = borrowed - predicted.mean_square
            return [squares / predicted.square, predicted.log_ratio, excess]

        sizes = batch_sizes(count, max(_PILOT_ENTRIES // entries, 1))
        ratios, log_ratio, excess = np.hstack([compared(rotations(size)) for size in sizes])
        # The square is a product of two diagonal entries of G^2: none, one or both are in M.
        centred = log_ratio - log_ratio.mean()
        slope = np.clip(centred @ np.log(ratios) / (centred @ centred or 1), -1, 1)
        ratios /= np.exp(slope * log_ratio)
        df = 2 * ratios.mean() ** 2 / max(ratios.var(ddof=1), NEGLIGIBLE)
        return cls(slope, ratios.mean(), df, (excess.mean(), excess.std(ddof=1)))


@dataclass(frozen=True)
class _PartialRotations:
    """Frames of the influential directions, shares in the rest of the term, and normal terms."""

    frames: Rotations
    rest_df: tuple[float, float]
    chi2_df: float
    exact = False

    @property
    def count(self) -> int:
        return self.frames.count

    @property
    def key(self) -> Hashable:
        return self

    def batches(self, size: int) -> Iterator[tuple[_Rotated, Floats, Floats]]:
        """Yield the rotations, draws x 2 normal numbers, and chi-squares over their df."""
        betas, normals, squares = np.random.default_rng([self.frames.seed, 2]).spawn(3)
        (df, error_df), rank = self.rest_df, self.frames.dimension
        # The null space holds a sum of so many Beta variables, which is taken as normal.
        mean = (rank - self.frames.leading) * df / rank
        sd = np.sqrt(2 * mean * (1 - df / rank) / rank)
        for frames in self.frames.batches(size):
            z, in_term = normals.standard_normal((len(frames), 3)), np.zeros(frames.shape[:2])
            if df:
                in_term = betas.beta(df / 2, max(error_df, NEGLIGIBLE) / 2, frames.shape[:2])
                in_term *= 1 - np.square(frames).sum(axis=2)
            rotated = _Rotated(frames, np.column_stack([in_term, mean + sd * z[:, 0]]))
            yield rotated, z[:, 1:], squares.chisquare(self.chi2_df, len(frames)) / self.chi2_df


def partly_rotated_z(
    problem: TermProblem, form: ZeroDiagonalForm, wanted: int, seed: int
) -> ResampledStatistic:
    """Set up the test. A draw costs a few steps for each eigenvalue of G."""
    statistic, units, basis = StripStatistic(form), problem.units, problem.hypothesis.basis
    spectrum = interruptibly(units.reduced(basis).eigenvalues, min(units.data.shape) ** 3)
    eigenvalues = nonzero(spectrum, problem.hypothesis.df + problem.hypothesis.space.residual_df)
    size, eigenvalues = abs(eigenvalues[0]), eigenvalues / abs(eigenvalues[0])
    if not units.uses_gram and isinstance(form.rows, UnitRows):
        t_and_square = statistic.t_and_square_of_rows(units.data.table, basis, form, size)
    else:
        t_and_square = statistic.t_and_square(form.rows.take_both(units.gram(basis)) / size)
    between_units = statistic.shares.sum() - squared_norm(statistic.clusters.a_diagonal)
    observed = observed_z(problem, t_and_square, size, between_units)
    if observed == -np.inf:
        return no_evidence(wanted)
    prediction = _Prediction(statistic, eigenvalues)
    pilots = _Pilots.of(statistic, prediction, eigenvalues, wanted, seed)

    def rotated(batch: tuple[_Rotated, Floats, Floats]) -> Floats:
        drawn, z, chi2 = batch
        numerator, square, mean_square, log_ratio = prediction(drawn)
        borrowed = mean_square + pilots.excess[0] + pilots.excess[1] * z[:, 1]
        numerator += prediction.remainder_sd * z[:, 0] - prediction.own_weights.sum() * borrowed
        return studentised(
            numerator, square * np.exp(pilots.slope * log_ratio) * pilots.mean * chi2
        )

    width = prediction.directions.shape[1]
    frames = Rotations(prediction.rank, len(eigenvalues), width, wanted, seed)
    draws = _PartialRotations(frames, tuple(prediction.rest_df), pilots.df)
    return ResampledStatistic(
        observed, draws, rotated, np.asarray, (len(eigenvalues) + width, width + 4)
    )
