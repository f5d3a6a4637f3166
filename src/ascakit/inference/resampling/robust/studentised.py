"""The robust test, in full. The symbols are those of `docs/robust_test.md`.

Y has a row for each unit. H projects on the term, M on the full model's residuals, R = H + M, and
G = R Y Y' R. The errors are independent, with any covariances Sigma_i. The statistic is Z::

    A = H - R D R                the diagonal D makes the diagonal of A zero
    T = sum_ij A_ij G_ij         a U-statistic, with mean 0 under the null hypothesis
    X = G M - R diag(v) M        v makes the diagonal of X zero; E v_i = trace(Sigma_i)
    rho_ij = M_ij / sqrt(M_ii M_jj)

    c = sum_ij A_ij^2 X_ij^2 / (R_ii M_jj)  /  sum_ij A_ij^2 (1 - rho_ij^2) |v_i v_j|
    Z = T / sqrt(c sum_ij A_ij^2 |v_i v_j|)

c is 1 if its denominator is 0. The *root* of Z, its denominator, estimates sqrt(Var T / 2).

The design decides among three ways to draw the null distribution (`resampler.py`):

Rotations (`rotated_z`, below)
    Z of Q G Q', for a uniformly random rotation Q of the range of R.
Partial rotations (`partial_rotations.py`)
    An approximation to those draws, for more than 64 rows.
Sign flips (`sign_flips.py`)
    In well-replicated designs, a wild bootstrap of T itself. For random signs s::

        W = G - R V R            the diagonal V makes the diagonal of W zero
        k = 3 / df sum_i H_ii^2 (1 - R_ii) / R_ii^3
        T* = sum_ij s_i s_j A_ij W_ij / sqrt(R_ii R_jj) / sqrt(1 - k)

    In W, an effect that is too large to be chance is first shrunk.

Within subjects, the rows are orthonormal contrasts, and a subject's rows are a *cluster*. D, V and
diag(v) are then block-diagonal, whole diagonal blocks are made zero, and i and j count clusters:
A_ij X_ij (before it is squared), A_ij W_ij, A_ij^2 and H_ii^2 are sums over a block; R_ii, M_jj and
v_i are means over a cluster; and rho_ij^2 = |M_ij|^2 / (|M_ii| |M_jj|) in the Frobenius norm.

A row of leverage 1 stays on A's diagonal: see `Clusters.borrowed_variance`. The corrections change
G, or T and the root as in `observed_z`.

`Statistic` computes Z as written here, with the D that `form.py` solves for on the rows of
`rows.py`. The other files are only quicker routes to the same numbers: `strips.py` to Z (beyond
5,800 rows it estimates the root from a sample), and `tiles.py`, `cell_sums.py`, `column_sums.py`
and `signed_sums.py` to T*.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._groups import combine, indicator
from ascakit._linalg import orthonormal_frames, without
from ascakit._structured import dense
from ascakit._tolerances import CANCELLATION, GRAM_RESOLUTION, NEGLIGIBLE, ZERO_SS
from ascakit._types import Bools, Floats, Ints
from ascakit.inference.resampling.draws import Signs
from ascakit.inference.resampling.engine import ResampledStatistic
from ascakit.inference.resampling.passes import PassStatistic
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.rotation import HaarFrames

_CACHED_ENTRIES = 1 << 14


def _block_sums(matrix: Floats, down: Ints, across: Ints) -> Floats:
    """Add up the blocks that begin at these rows and columns, in a matrix or a stack of them."""
    if matrix.shape[-2:] == (len(down), len(across)):
        return matrix
    return np.add.reduceat(np.add.reduceat(matrix, down, axis=-2), across, axis=-1)


@dataclass(frozen=True, eq=False)
class Clusters:
    """What the root of Z needs of each cluster.

    Attributes
    ----------
    r_diagonal, m_diagonal : ndarray
        The mean of its rows' ``R_ii``, and of their ``M_ii``.
    m_norm : ndarray
        The Frobenius norm of its diagonal block of M. This and `m_diagonal` are infinite in place
        of zero, so that an unreplicated cluster drops out of the sums that they divide.
    a_diagonal : ndarray
        ``A_ii``, which is zero unless it is `unreplicated`.
    unreplicated : ndarray
        Whether its leverage is 1.
    group : ndarray
        Its combination of the fixed factors.
    """

    r_diagonal: Floats
    m_diagonal: Floats
    m_norm: Floats
    a_diagonal: Floats
    unreplicated: Bools
    group: Ints

    @classmethod
    def of(cls, form: ZeroDiagonalForm) -> Self:
        """Describe the clusters of a form."""
        rows, starts = form.rows, form.rows.starts
        first, second, begin = rows.pairs
        diagonal, unreplicated = begin[starts], form.unreplicated[starts]
        m_blocks = (first == second) - rows.term_blocks - rows.gram_blocks(rows.nuisance)
        a_diagonal = np.zeros(len(starts))
        if unreplicated.any():
            a_diagonal = (rows.term_blocks - rows.sandwich(form.entries))[diagonal] * unreplicated
        return cls(
            rows.cluster_means(rows.r_diagonal),
            np.where(unreplicated, np.inf, rows.cluster_means(rows.m_diagonal)),
            np.where(unreplicated, np.inf, np.sqrt(np.add.reduceat(m_blocks**2, diagonal))),
            a_diagonal,
            unreplicated,
            form.groups[starts],
        )

    def borrowed_variance(self, v: Floats) -> tuple[Floats, Floats]:
        """Return the v of unreplicated rows, and what they add to the square of the root of Z.

        Each group's mean of v is shrunk towards the overall mean by empirical Bayes (Efron & Morris
        1975), and the largest, b, is borrowed: T loses ``b trace(A)``. The square gains::

            (sum_i A_ii^2 + u trace(A)^2) s^2 / 2 * b^2 / mean(shrunk^2)

        where s^2 is the variance of v within groups, and u s^2 the posterior variance of b. Both
        results keep the leading axes of `v`.
        """
        if not self.unreplicated.any():
            return np.zeros(v.shape[:-1]), np.zeros(v.shape[:-1])
        v = v[..., ~self.unreplicated]
        group = combine([self.group[~self.unreplicated]], v.shape[-1])
        sizes = np.bincount(group)
        if len(sizes) == len(group):
            group, sizes = 0 * group, sizes.sum(keepdims=True)
        means, overall = v @ indicator(group) / sizes, v.mean(axis=-1, keepdims=True)
        within = np.square(v - means[..., group]).sum(-1, keepdims=True) / (len(group) - len(sizes))
        between = np.mean(np.square(means - overall) - within / sizes, axis=-1, keepdims=True)
        between = np.maximum(between, 0)
        reliability = between / np.maximum(between + within / sizes, ZERO_SS)
        shrunk = overall + reliability * (means - overall)
        largest, b = shrunk.argmax(axis=-1)[..., None], shrunk.max(axis=-1)
        u = np.take_along_axis(reliability / sizes + (1 - reliability) / len(group), largest, -1)[
            ..., 0
        ]
        weights = self.a_diagonal @ self.a_diagonal + self.a_diagonal.sum() ** 2 * u
        # The SD of a row's square is proportional to its variance.
        scale = np.square(b) / np.maximum(np.square(shrunk) @ sizes / len(group), ZERO_SS)
        return b, weights * scale * within[..., 0] / 2


@dataclass(frozen=True, eq=False)
class PairWeights:
    """The design's weights for the pairs of some clusters, `down`, with all clusters.

    Attributes
    ----------
    A : ndarray
        Those clusters' rows of A, with the diagonal blocks zero.
    x_weights : ndarray
        ``1 / (R_ii M_jj)``.
    A2, A2_shown : ndarray
        ``A_ij^2``, and that times ``1 - rho_ij^2``, the share of a pair's variance that X shows.
    """

    down: slice
    starts: tuple[Ints, Ints]
    A: Floats
    x_weights: Floats
    A2: Floats
    A2_shown: Floats

    @classmethod
    def of(cls, A: Floats, M: Floats, clusters: Clusters, cluster: Ints, down: slice) -> Self:
        """Take the rows of A and M that belong to the clusters `down`."""
        across = np.flatnonzero(np.diff(cluster, prepend=-1))
        starts = across[down] - across[down][0], across
        A = A * (cluster[across[down][0] :][: len(A), None] != cluster)
        A2 = _block_sums(np.square(A), *starts)
        rho2 = _block_sums(np.square(M), *starts) / clusters.m_norm[down, None]
        rho2 /= clusters.m_norm
        A2_shown = A2 * np.maximum(1 - rho2, 0) * ~clusters.unreplicated
        return cls(
            down,
            starts,
            A,
            1 / np.outer(clusters.r_diagonal[down], clusters.m_diagonal),
            A2,
            A2_shown,
        )

    def sums(self, X: Floats, v: Floats) -> Floats:
        """Return the three sums of the root of Z, along the first axis.

        They are ``sum_ij A_ij^2 w_ij``, for w equal to ``X_ij^2 / (R_ii M_jj)``, to ``|v_i v_j|``
        and to ``(1 - rho_ij^2) |v_i v_j|``.
        """
        pairs, abs_v = _block_sums(self.A * X, *self.starts), np.abs(v)
        pairs *= pairs
        of_x = pairs.reshape(*pairs.shape[:-2], -1) @ self.x_weights.ravel()
        of_v = ((abs_v[..., self.down] @ w * abs_v).sum(-1) for w in (self.A2, self.A2_shown))
        return np.array([of_x, *of_v])


def squared_root(sums: Floats) -> Floats:
    """Return ``c sum_ij A_ij^2 |v_i v_j|``, the square of the root of Z, from `PairWeights.sums`.

    If X shows no product, c takes its upper bound of 1, which holds for a single variable.
    """
    of_x, of_v, of_v_shown = sums
    estimable = of_v_shown > CANCELLATION * of_v
    return np.asarray(np.where(estimable, of_x * of_v / np.where(estimable, of_v_shown, 1), of_v))


def studentised(numerator: Floats, square: Floats) -> Floats:
    """Divide T by its root. Where both are rounding the data hold no evidence, and Z is -inf."""
    root = np.sqrt(np.maximum(square, ZERO_SS))
    without_effect = np.where(root > CANCELLATION, 0, -np.inf)
    return np.asarray(np.where(np.abs(numerator) > CANCELLATION, numerator / root, without_effect))


@dataclass(frozen=True, eq=False)
class Statistic:
    """Z from dense matrices, for one G or for a stack of them."""

    A: Floats
    R: Floats
    M: Floats
    cluster: Ints
    clusters: Clusters

    @classmethod
    def of(cls, form: ZeroDiagonalForm) -> Self:
        """Form A, R and M as dense matrices."""
        rows = form.rows
        term, nuisance = dense(rows.term), dense(rows.nuisance)
        H, R = term @ term.T, np.eye(len(term)) - nuisance @ nuisance.T
        A = H - R @ rows.times(form.entries, R)
        return cls(A, R, R - H, rows.cluster, Clusters.of(form))

    @cached_property
    def weights(self) -> PairWeights:
        """The weights of all pairs of clusters."""
        return PairWeights.of(self.A, self.M, self.clusters, self.cluster, slice(None))

    @cached_property
    def _equations(self) -> tuple[Ints, Ints, Floats, Floats]:
        """The indices of the diagonal blocks, and the maps from G M there to V and from V to v."""
        first, second = np.nonzero(self.cluster[:, None] == self.cluster)
        system = self.R[np.ix_(first, first)] * self.M[np.ix_(second, second)]
        members = indicator(self.cluster)
        means = (members / members.sum(axis=0))[first] * (first == second)[:, None]
        solver = np.asarray(np.linalg.pinv(system, NEGLIGIBLE, hermitian=True))
        return first, second, solver, means

    def centred_products(self, GM: Floats) -> tuple[Floats, Floats]:
        """Return X and v, given G M."""
        first, second, solver, means = self._equations
        entries = GM[..., first, second] @ solver
        if len(first) == len(self.cluster):
            RV = self.R * entries[..., None, :]
        else:
            V = np.zeros(GM.shape)
            V[..., first, second] = entries
            RV = self.R @ V
        return GM - RV @ self.M, entries @ means

    def products(self, G: Floats) -> Floats:
        """Return X."""
        return self.centred_products(G @ self.M)[0]

    def t_and_square(self, G: Floats) -> tuple[Floats, Floats]:
        """Return T, and the square of its root."""
        clusters = self.clusters
        X, v = self.centred_products(G @ self.M)
        borrowed, of_unreplicated = clusters.borrowed_variance(v)
        v = np.where(clusters.unreplicated, borrowed[..., None], v)
        numerator = G.reshape(*G.shape[:-2], -1) @ self.A.ravel()
        numerator -= clusters.a_diagonal.sum() * borrowed
        return numerator, squared_root(self.weights.sums(X, v)) + of_unreplicated


def nonzero(eigenvalues: Floats, rank: int) -> Floats:
    """Sort eigenvalues by falling size, and drop those that are rounding."""
    ordered = eigenvalues[np.argsort(-np.abs(eigenvalues), kind="stable")][:rank]
    return np.asarray(ordered[np.abs(ordered) > GRAM_RESOLUTION * np.abs(ordered[0])])


def observed_z(
    problem: TermProblem, t_and_square: tuple[Floats, Floats], size: float, form_ss: float
) -> float:
    """Return the corrected Z, given T and the square of its root for G / size.

    Z is ``(T - bias) / max(se_factor * root, least_product_sd * sqrt(form_ss))``, where `form_ss`
    is the sum of ``A_ij^2`` over different clusters.
    """
    T, square = t_and_square
    if studentised(T, square) == -np.inf:
        return -np.inf
    square = np.maximum(
        square * problem.se_factor**2, form_ss * (problem.least_product_sd / size) ** 2
    )
    return float(studentised(T - problem.bias / size, square))


def no_evidence(wanted: int) -> ResampledStatistic:
    """Return the test of data in which no two units vary together: every draw ties with them."""
    return ResampledStatistic(0.0, Signs(1, wanted, 0), len, np.zeros, (1, 1))


def rotated_z(
    problem: TermProblem, form: ZeroDiagonalForm, wanted: int, seed: int
) -> ResampledStatistic:
    """Rotate G uniformly within the range of R, and compute all of Z again (Langsrud 2005).

    A rotated G is ``Q diag(eigenvalues) Q'`` for a uniformly random orthonormal Q in that range.
    """
    statistic, rows = Statistic.of(form), form.rows
    G = rows.take_both(dense(problem.units.gram(problem.hypothesis.basis)))
    size = np.abs(G).max()
    observed = observed_z(
        problem, statistic.t_and_square(G / size), size, statistic.weights.A2.sum()
    )
    if observed == -np.inf:
        return no_evidence(wanted)
    rank = round(statistic.R.trace())
    eigenvalues = nonzero(np.linalg.eigvalsh(G / size), rank)
    # Any basis of the range would do. This one does not jump when rounding changes the design.
    start = np.random.default_rng(seed).standard_normal((len(G), rank))
    basis = orthonormal_frames(without(dense(rows.nuisance), start))

    def rotated(frames: Floats) -> Floats:
        Q = basis @ frames
        return studentised(*statistic.t_and_square((Q * eigenvalues) @ Q.swapaxes(1, 2)))

    draws = HaarFrames(rank, len(eigenvalues), wanted, seed)
    per_pass = _CACHED_ENTRIES // len(G) ** 2
    return PassStatistic(observed, draws, rotated, np.asarray, (len(G), len(G)), per_pass)
