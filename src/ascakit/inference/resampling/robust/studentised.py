"""The studentised statistic Z, and its rotation test. `docs/robust_test.md` derives both.

With A, G, M and R as in `form.py`::

    T = sum(A * G)
    X = G M - R diag(v) M                 v makes the diagonal of X zero
    Z = T / sqrt(c * sum_ij A_ij^2 |v_i v_j|)
    c = sum_ij A_ij^2 X_ij^2 / (R_ii M_jj)  /  sum_ij A_ij^2 |v_i v_j| (1 - rho_ij^2)

v estimates each row's variance without bias, whatever the effect, and rho is the correlation of
two rows' residuals. For clusters, each sum over a pair of rows becomes one over a pair of clusters.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._groups import combine, indicator
from ascakit._linalg import orthonormal_frames, without
from ascakit._structured import dense
from ascakit._tolerances import CANCELLATION, GRAM_RESOLUTION, NEGLIGIBLE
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
    """What the standard error needs of each cluster.

    Attributes
    ----------
    reduced, full : ndarray
        The mean of its rows' ``R_ii``, and of their ``M_ii``.
    full_norm : ndarray
        The Frobenius norm of its diagonal block of M.
    own_weight : ndarray
        Its entry on A's diagonal, which is zero unless it is `unreplicated`.
    unreplicated : ndarray
    group : ndarray
        Its combination of the fixed factors.
    """

    reduced: Floats
    full: Floats
    full_norm: Floats
    own_weight: Floats
    unreplicated: Bools
    group: Ints

    @classmethod
    def of(cls, form: ZeroDiagonalForm) -> Self:
        """Describe the clusters of a form."""
        rows, starts = form.rows, form.rows.starts
        first, second, begin = rows.pairs
        diagonal, unreplicated = begin[starts], form.unreplicated[starts]
        blocks = (first == second) - rows.term_blocks - rows.own_products(rows.nuisance)
        own_weight = np.zeros(len(starts))
        if unreplicated.any():
            own_weight = (rows.term_blocks - rows.reach(form.entries))[diagonal] * unreplicated
        return cls(
            rows.cluster_means(rows.kept),
            np.where(unreplicated, np.inf, rows.cluster_means(rows.residual_share)),
            np.where(unreplicated, np.inf, np.sqrt(np.add.reduceat(blocks**2, diagonal))),
            own_weight,
            unreplicated,
            form.groups[starts],
        )

    def borrowed_variance(self, v: Floats) -> tuple[Floats, Floats]:
        """Return the variance that stands in for that of unreplicated rows, and its doubt.

        It is the noisiest group's, after the groups' means are shrunk towards the overall one by
        empirical Bayes (Efron & Morris 1975). The doubt is what the rows' own squares, and that
        estimate, add to the square of the root of Z. Both keep the leading axes of `v`.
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
        trust = between / np.maximum(between + within / sizes, CANCELLATION**2)
        shrunk = overall + trust * (means - overall)
        top, level = shrunk.argmax(axis=-1)[..., None], shrunk.max(axis=-1)
        of_level = np.take_along_axis(trust / sizes + (1 - trust) / len(group), top, -1)[..., 0]
        weights = self.own_weight @ self.own_weight + self.own_weight.sum() ** 2 * of_level
        # A noisier group's squares vary more in proportion.
        growth = np.square(level) / np.maximum(
            np.square(shrunk) @ sizes / len(group), CANCELLATION**2
        )
        return level, weights * growth * within[..., 0] / 2


@dataclass(frozen=True, eq=False)
class PairWeights:
    """The design's weights for the pairs of some clusters, `down`, with all clusters.

    Attributes
    ----------
    form : ndarray
        Those clusters' rows of A, with the diagonal blocks zero.
    of_products : ndarray
        ``1 / (R_ii M_jj)``.
    whole, seen : ndarray
        ``A_ij^2``, and ``A_ij^2 (1 - rho_ij^2)``: the share of a pair's variance that X shows.
    """

    down: slice
    starts: tuple[Ints, Ints]
    form: Floats
    of_products: Floats
    whole: Floats
    seen: Floats

    @classmethod
    def of(cls, A: Floats, M: Floats, clusters: Clusters, cluster: Ints, down: slice) -> Self:
        """Take the rows of A and M that belong to the clusters `down`."""
        across = np.flatnonzero(np.diff(cluster, prepend=-1))
        starts = across[down] - across[down][0], across
        A = A * (cluster[across[down][0] :][: len(A), None] != cluster)
        whole = _block_sums(np.square(A), *starts)
        rho2 = _block_sums(np.square(M), *starts) / clusters.full_norm[down, None]
        rho2 /= clusters.full_norm
        seen = whole * np.maximum(1 - rho2, 0) * ~clusters.unreplicated
        return cls(
            down, starts, A, 1 / np.outer(clusters.reduced[down], clusters.full), whole, seen
        )

    def sums(self, X: Floats, v: Floats) -> Floats:
        """Return the three sums of the root of Z, along the first axis."""
        pairs, sizes = _block_sums(self.form * X, *self.starts), np.abs(v)
        pairs *= pairs
        shown = pairs.reshape(*pairs.shape[:-2], -1) @ self.of_products.ravel()
        predicted = ((sizes[..., self.down] @ w * sizes).sum(-1) for w in (self.whole, self.seen))
        return np.array([shown, *predicted])


def squared_root(sums: Floats) -> Floats:
    """Return the square of the root of Z, which is half the estimated variance of T.

    If no product is seen, c takes its upper bound of 1, which holds for a single variable.
    """
    shown, whole, seen = sums
    visible = seen > CANCELLATION * whole
    return np.asarray(np.where(visible, shown * whole / np.where(visible, seen, 1), whole))


def studentised(numerator: Floats, square: Floats) -> Floats:
    """Divide T by its root. Where both are rounding the data hold no evidence, and Z is -inf."""
    root = np.sqrt(np.maximum(square, CANCELLATION**2))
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
        """Expand a form."""
        rows = form.rows
        term, nuisance = dense(rows.term), dense(rows.nuisance)
        H, R = term @ term.T, np.eye(len(term)) - nuisance @ nuisance.T
        A = H - R @ rows.times(form.entries, R)
        return cls(A, R, R - H, rows.cluster, Clusters.of(form))

    @cached_property
    def weights(self) -> PairWeights:
        """Those of all pairs."""
        return PairWeights.of(self.A, self.M, self.clusters, self.cluster, slice(None))

    @cached_property
    def _equations(self) -> tuple[Ints, Ints, Floats, Floats]:
        """The places in the diagonal blocks, and the maps from X there to V and from V to v."""
        first, second = np.nonzero(self.cluster[:, None] == self.cluster)
        system = self.R[np.ix_(first, first)] * self.M[np.ix_(second, second)]
        members = indicator(self.cluster)
        means = (members / members.sum(axis=0))[first] * (first == second)[:, None]
        return (
            first,
            second,
            np.asarray(np.linalg.pinv(system, NEGLIGIBLE, hermitian=True)),
            means,
        )

    def centred_products(self, GM: Floats) -> tuple[Floats, Floats]:
        """Return X and v."""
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

    def parts(self, G: Floats) -> tuple[Floats, Floats]:
        """Return T, and the square of its root."""
        clusters = self.clusters
        X, v = self.centred_products(G @ self.M)
        borrowed, doubt = clusters.borrowed_variance(v)
        v = np.where(clusters.unreplicated, borrowed[..., None], v)
        numerator = G.reshape(*G.shape[:-2], -1) @ self.A.ravel()
        numerator -= clusters.own_weight.sum() * borrowed
        return numerator, squared_root(self.weights.sums(X, v)) + doubt


def nonzero(eigenvalues: Floats, rank: int) -> Floats:
    """Sort eigenvalues by falling size, and drop those that are rounding."""
    ordered = eigenvalues[np.argsort(-np.abs(eigenvalues), kind="stable")][:rank]
    return np.asarray(ordered[np.abs(ordered) > GRAM_RESOLUTION * np.abs(ordered[0])])


def observed_z(
    problem: TermProblem, parts: tuple[Floats, Floats], size: float, form_ss: float
) -> float:
    """Apply the problem's corrections to T and the square of its root, computed from G / size.

    `form_ss` is the sum of the squares of A's entries between different units.
    """
    if studentised(*parts) == -np.inf:
        return -np.inf
    square = np.maximum(
        parts[1] * problem.se_factor**2, form_ss * (problem.least_product_sd / size) ** 2
    )
    return float(studentised(parts[0] - problem.bias / size, square))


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
    observed = observed_z(problem, statistic.parts(G / size), size, statistic.weights.whole.sum())
    if observed == -np.inf:
        return no_evidence(wanted)
    rank = round(statistic.R.trace())
    eigenvalues = nonzero(np.linalg.eigvalsh(G / size), rank)
    # Any basis of the range would do. This one does not jump when rounding changes the design.
    start = np.random.default_rng(seed).standard_normal((len(G), rank))
    basis = orthonormal_frames(without(dense(rows.nuisance), start))

    def rotated(frames: Floats) -> Floats:
        Q = basis @ frames
        return studentised(*statistic.parts((Q * eigenvalues) @ Q.swapaxes(1, 2)))

    draws = HaarFrames(rank, len(eigenvalues), wanted, seed)
    return PassStatistic(
        observed,
        draws,
        rotated,
        np.asarray,
        (len(G), len(G)),
        _CACHED_ENTRIES // len(G) ** 2,
    )
