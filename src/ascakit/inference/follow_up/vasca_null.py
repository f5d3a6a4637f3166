"""VASCA's null distribution: the sum of the top variables' shares, ranked anew in every draw.

A variable's share is ``SS / (SS + weighted error SS)``, which rises with its F.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import factorial, prod
from typing import Any, Self

import numpy as np

from ascakit._groups import first_rows, group_sums, spans
from ascakit._linalg import column_squares, complement, orthonormal, row_squares, without
from ascakit._structured import Matrix, dense
from ascakit._tolerances import GRAM_RESOLUTION, NEGLIGIBLE
from ascakit._types import Bools, Floats, Ints
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.compression import CellBasis
from ascakit.inference.resampling.draws import Arrangements, Bootstraps, Draws, Permutations, Signs
from ascakit.inference.resampling.engine import ResampledStatistic, min_p, p_value
from ascakit.inference.resampling.hypothesis import Hypothesis, Strata
from ascakit.inference.resampling.rotation import Rotations

# A batch of draws for this many variables stays in the cache.
BLOCK_WIDTH = 512
RESCALED, ROTATIONS = "rescaled shuffles", "rotations"

# With fewer, flips of single variables are too coarse, and variances too uncertain to rescale by.
_LEAST_ERROR_DF = 8
_VARIABLES_AT_ONCE = 2048
_GROUP_SIZE, _MANY = 16, 10_000
# Noise levels closer than this ratio are served by plain shuffles.
_UNEQUAL_NOISE = 1.15
_BALANCING_STEPS = 20
_MOST_SDS, _MOST_BULK_WIDTHS, _BULK = 4, 6, 0.9


def _error_weights(hypothesis: Hypothesis) -> Floats:
    """Weigh each cell's squared residuals by how much of its noise reaches the term.

    The weighted error then suits the term's sum of squares even if noise differs between cells.
    """
    space = hypothesis.space
    own, left = row_squares(space.basis @ hypothesis.basis), 1 - space.leverages
    replicated = left > NEGLIGIBLE
    unreplicated = space.counts @ (own * ~replicated) / space.residual_df
    weights = own * replicated / np.maximum(left, NEGLIGIBLE) + unreplicated
    return np.asarray(weights * space.residual_df / hypothesis.df)


def observed_shares(
    hypothesis: Hypothesis, values: Floats, least_variances: Floats | float = 0
) -> Floats:
    """Return each variable's statistic, for a table or a stack of them."""
    basis = dense(hypothesis.space.row_basis)
    coordinates = basis.T @ values
    ss = np.square(hypothesis.basis.T @ coordinates).sum(axis=-2)
    squares = np.square(values - basis @ coordinates)
    error = _error_weights(hypothesis)[hypothesis.space.cell] @ squares
    error = np.maximum(error, hypothesis.space.residual_df * least_variances)
    return np.asarray(ss / np.maximum(ss + error, NEGLIGIBLE))


@dataclass(frozen=True, eq=False)
class Shares:
    """Computes the shares of a draw from a few sums of each variable's rows.

    The squares of the first `df` sums along `basis` make the numerator. The denominator is the
    sum of squares under `weights`, plus the squares of all sums times `corrections`.
    """

    basis: CellBasis
    df: int
    corrections: Floats
    weights: CellBasis

    @classmethod
    def of(cls, hypothesis: Hypothesis, permuted: Matrix) -> Self:
        """Prepare for data that have no part in the model outside the movable coordinates."""
        space, weights = hypothesis.space, _error_weights(hypothesis)[:, None]
        root = np.sqrt(space.counts)[:, None]
        model, term = root * (space.basis @ permuted), space.basis @ hypothesis.basis
        # What the fit takes from the weighted sum of squares is a form of low rank.
        span = orthonormal(np.hstack([model, weights * model]))
        weighted, tested = span.T @ (weights * span), span.T @ (root * term)
        left = np.eye(len(weighted)) - (span.T @ model) @ (model.T @ span)
        values, axes = np.linalg.eigh(left @ weighted @ left - weighted + tested @ tested.T)
        needed = np.abs(values) > NEGLIGIBLE
        basis = CellBasis(np.hstack([dense(term), span @ axes[:, needed] / root]), space.cell)
        corrections = np.pad(values[needed], (hypothesis.df, 0))
        return cls(basis, hypothesis.df, corrections, CellBasis(weights, space.cell))

    def stretched(self, levels: Floats) -> Self:
        """Multiply whatever lands in a cell by that cell's noise level."""
        basis, weights = self.basis, self.weights
        return replace(
            self,
            basis=CellBasis(basis.columns * levels[:, None], basis.cell),
            weights=CellBasis(weights.columns * np.square(levels)[:, None], weights.cell),
        )

    def _from_sums(self, sums: Floats, weighted_total: Floats, out: Floats) -> None:
        squares = np.square(sums, out=sums)
        ss = squares[:, 0] if self.df == 1 else squares[:, : self.df].sum(axis=1)
        whole = self.corrections @ squares
        whole += weighted_total
        np.divide(ss, np.maximum(whole, NEGLIGIBLE, out=whole), out=out)

    def _blocks(self, values: Floats) -> list[tuple[slice, Floats, Floats]]:
        """Cut the variables into blocks, each with its weighted sums of squares as they stand."""
        weights = self.weights.columns[self.basis.cell, 0]
        blocks = ((part, values[:, part]) for part in spans(values.shape[1], BLOCK_WIDTH))
        return [(part, block, weights @ np.square(block)) for part, block in blocks]

    def shuffler(self, values: Floats) -> Callable[[Ints], Floats]:
        """Return the map from permutations to draws x variables."""
        blocks = self._blocks(values)
        squares = np.square(values) if np.ptp(self.weights.columns) > NEGLIGIBLE else None

        def shuffled(moves: Ints) -> Floats:
            sums, shares = self.basis.multiplier(moves), np.empty((len(moves), values.shape[1]))
            moved = None if squares is None else self.weights.times(moves, squares)[:, 0]
            for part, block, total in blocks:
                own = total if moved is None else moved[:, part]
                self._from_sums(sums(block), own, shares[:, part])
            return shares

        return shuffled

    def flipper(self, values: Floats) -> Callable[[Floats], Floats]:
        """Return the map from the rows' signs to draws x variables."""
        blocks = self._blocks(values)
        columns = np.ascontiguousarray(self.basis.columns[self.basis.cell].T)

        def flipped(signs: Floats) -> Floats:
            signed = (signs[:, None, :] * columns).reshape(-1, len(values))
            shares = np.empty((len(signs), values.shape[1]))
            for part, block, total in blocks:
                sums = (signed @ block).reshape(len(signs), len(columns), -1)
                self._from_sums(sums, total, shares[:, part])
            return shares

        return flipped


def _contenders(shares: Floats, count: int) -> Floats:
    """Thin out the last axis, but keep its largest values: they lie in the best groups."""
    n_groups = shares.shape[-1] // _GROUP_SIZE
    if n_groups < 4 * count:
        return shares
    rows, end = shares.shape[:-1], n_groups * _GROUP_SIZE
    groups = shares[..., :end].reshape(*rows, _GROUP_SIZE, n_groups)
    best = np.argpartition(groups.max(axis=-2), -count)[..., None, -count:]
    kept = np.take_along_axis(groups, best, axis=-1).reshape(*rows, -1)
    return np.concatenate([kept, shares[..., end:]], axis=-1)


def top_sums(shares: Floats, sizes: Ints) -> Floats:
    """Add up the largest values along the last axis, for each size of set."""
    shares = _contenders(shares, int(sizes[-1]))
    first = max(shares.shape[-1] - int(sizes[-1]), 0)
    top = np.sort(np.partition(shares, first)[..., first:])[..., ::-1]
    return top.cumsum(axis=-1)[..., np.minimum(sizes, top.shape[-1]) - 1]


def _resampled(
    draws: Draws, shares: Callable[[Any], Floats], sizes: Ints, values: Floats, width: int
) -> ResampledStatistic:
    varying = max(np.count_nonzero(column_squares(values)), 1)

    def statistic(found: Floats) -> Floats:
        return np.column_stack([top_sums(found, sizes), found.sum(axis=1) / varying])

    n_rows, n_variables = values.shape
    # A draw holds `width` sums for one block of variables, and a share for each of them all.
    rows = max(n_rows, min(n_variables, BLOCK_WIDTH), n_variables // width)
    return ResampledStatistic(np.nan, draws, shares, statistic, (rows, width))


def _flipped_together(hypothesis: Hypothesis) -> Strata | None:
    """Return the subjects, if they are many or small enough to change sign as wholes."""
    subjects = hypothesis.random_strata
    if not hypothesis.has_series:
        return subjects if subjects.names else None
    contrasts = np.bincount(subjects.codes) - 1
    enough = hypothesis.space.residual_df >= _LEAST_ERROR_DF * contrasts[contrasts > 0].mean()
    return subjects if enough else None


def _rotated(
    hypothesis: Hypothesis, values: Floats, sizes: Ints, wanted: int, seed: int
) -> ResampledStatistic:
    """Rotate each variable within what the other terms leave, which is exact for normal errors."""
    model = dense(hypothesis.space.row_basis)
    basis = complement(model @ hypothesis.nuisance())
    coordinates, rank = basis.T @ values, basis.shape[1]
    if values.shape[1] < rank:
        coordinates = np.asarray(np.linalg.qr(coordinates, mode="r"))

    def shares(frames: Floats) -> Floats:
        return observed_shares(hypothesis, basis @ frames @ coordinates)

    draws = Rotations(rank, rank, len(coordinates), wanted, seed)
    return _resampled(draws, shares, sizes, values, len(values))


def _bootstrapped(
    hypothesis: Hypothesis, values: Floats, sizes: Ints, wanted: int, seed: int
) -> ResampledStatistic:
    """Draw residuals from their own cells, which keeps each cell's ties (Westfall & Young 1993)."""
    residuals = without(hypothesis.space.row_basis, values)
    draws = Bootstraps(hypothesis.groups, wanted, seed)
    return _resampled(
        draws, lambda rows: observed_shares(hypothesis, residuals[rows]), sizes, values, len(values)
    )


def _sign_flipped(
    hypothesis: Hypothesis, values: Floats, sizes: Ints, wanted: int, seed: int
) -> ResampledStatistic:
    space = hypothesis.space
    if subjects := _flipped_together(hypothesis):
        owner, permuted = subjects.codes, hypothesis.permuted(subjects)
    else:
        owner, permuted = np.arange(space.n_rows), np.eye(space.rank)
        kept = 1 - row_squares(space.row_basis @ hypothesis.nuisance())
        values = values / np.sqrt(np.maximum(kept, NEGLIGIBLE))[:, None]
    shares = Shares.of(hypothesis, permuted)
    flipped, draws = shares.flipper(values), Signs(int(owner.max()) + 1, wanted, seed)
    return _resampled(draws, lambda d: flipped(d[:, owner]), sizes, values, shares.basis.width)


def _noise_levels(hypothesis: Hypothesis, values: Floats) -> Floats:
    """Estimate each unit's noise relative to the others', from its group and all variables."""
    space, groups = hypothesis.space, hypothesis.groups
    df = np.bincount(groups, 1 - space.leverages[space.cell])
    squares = group_sums(np.square(without(space.row_basis, values)), groups)
    known = (df > 0.5) & (squares.sum(axis=1) > NEGLIGIBLE)
    squares, levels = squares[known], np.ones(len(df))
    # Variables are weighed after the groups are evened out, or the noisy groups would look tamer.
    for _ in range(_BALANCING_STEPS * bool(known.any())):
        totals = np.maximum((1 / levels[known]) @ squares, NEGLIGIBLE)
        variances = squares @ (1 / totals) / df[known]
        levels[known] = variances / variances.mean()
    return np.asarray(np.sqrt(levels)[groups])


def _off_centre(residuals: Floats) -> Floats:
    """Move each variable against its skew, by its skewness times its standard error.

    A sample that lacks its distribution's long tail has both a low mean and a small variance.
    Under unequal noise that gives the largest statistics, which centred residuals never repeat.
    """
    centred = residuals - residuals.mean(axis=0)
    cubes = np.einsum("ij,ij,ij->j", centred, centred, centred)
    squares = np.maximum(column_squares(centred), NEGLIGIBLE)
    # A variable that a few samples hold would move so far that its draws outrank every marker.
    bulk = np.quantile(np.abs(centred - np.median(centred, axis=0)), _BULK, axis=0)
    most = np.minimum(_MOST_SDS * np.sqrt(squares / len(centred)), _MOST_BULK_WIDTHS * bulk)
    return np.asarray(residuals - np.clip(cubes / squares, -most, most) / np.sqrt(len(centred)))


def _rescaled_shuffles(
    hypothesis: Hypothesis, values: Floats, sizes: Ints, wanted: int, seed: int
) -> ResampledStatistic | None:
    """Shuffle residuals that are brought to the noise level of the group where they land."""
    space, levels = hypothesis.space, _noise_levels(hypothesis, values)
    if levels.max() < _UNEQUAL_NOISE * levels.min():
        return None
    shares = Shares.of(hypothesis, np.eye(space.rank)).stretched(levels[first_rows(space.cell)])
    even = without(
        orthonormal(space.row_basis @ hypothesis.nuisance() / levels[:, None]),
        values / levels[:, None],
    )
    draws = Permutations(Arrangements(space.cell, np.zeros_like(space.cell)), wanted, seed)
    return _resampled(draws, shares.shuffler(_off_centre(even)), sizes, values, shares.basis.width)


def shuffles_of(scheme: Scheme, alpha: float) -> tuple[Strata | None, bool]:
    """Return the strata for shuffles, or None for rotations; and whether these can reach alpha.

    Too few shuffles give way to rotations only between two equal groups, where each variable's F
    is robust to skew and to unequal variances (Scheffé 1959, chapter 10).
    """
    hypothesis = scheme.hypothesis
    strata = scheme.strata if scheme.method == "constrained" else hypothesis.random_strata
    if not hypothesis.varies_within(strata):
        return None, True
    count = Arrangements(hypothesis.space.cell, strata.codes).count
    # Exchanging two whole levels of the same size changes no F.
    _, alike = np.unique(np.bincount(hypothesis.levels[hypothesis.term.name]), return_counts=True)
    if count > _MANY or prod(map(factorial, alike.tolist())) <= alpha * count:
        return strata, True
    return (None, True) if hypothesis.df == 1 and hypothesis.equal_leverages else (strata, False)


def top_set_statistics(
    hypothesis: Hypothesis,
    strata: Strata | None,
    values: Floats,
    tied: Bools,
    sizes: Ints,
    wanted: int,
    seed: int,
) -> dict[str, ResampledStatistic]:
    """Set up the draws, by their descriptions. A set must stand out among each kind.

    Shuffles within `strata` keep a skewed variable's shape, and sign flips keep each unit's own
    variance. Rescaled shuffles keep both, as far as the variables share their noisy groups.
    Bootstraps keep the ties of the variables that are `tied` at a value of each level's own.
    """
    resampled_statistics, replicated = {}, hypothesis.space.residual_df >= _LEAST_ERROR_DF
    if strata is None:
        resampled_statistics[ROTATIONS] = _rotated(hypothesis, values, sizes, wanted, seed)
    else:
        shares = Shares.of(hypothesis, hypothesis.permuted(strata))
        draws = Permutations(Arrangements(hypothesis.space.cell, strata.codes), wanted, seed)
        within = f" within {' and '.join(strata.names)}" if strata.names else ""
        resampled_statistics[f"shuffles{within}"] = _resampled(
            draws, shares.shuffler(values), sizes, values, shares.basis.width
        )
    independent = replicated and strata is not None and not hypothesis.random_strata.names
    if independent and (rescaled := _rescaled_shuffles(hypothesis, values, sizes, wanted, seed)):
        resampled_statistics[RESCALED] = rescaled
    if replicated:
        resampled_statistics["sign flips"] = _sign_flipped(hypothesis, values, sizes, wanted, seed)
    if tied.any():
        resampled_statistics["bootstraps of tied variables"] = _bootstrapped(
            hypothesis, values[:, tied], sizes, wanted, seed
        )
    return resampled_statistics


@dataclass(frozen=True, eq=False)
class TopSetNull:
    """The sums over the top variables, draws x sizes of set. The first size is 1.

    `means` has each draw's mean over all variables.
    """

    sums: Floats
    means: Floats
    exact: bool

    def p_value(self, observed: Floats) -> float:
        """Test the most surprising size of set against each draw's own most surprising one."""
        return float(min_p(observed, self.sums, exact=self.exact, tie=GRAM_RESOLUTION).min())

    def familywise(self, shares: Floats) -> Floats:
        """Test each variable against the draws' largest statistic."""
        parts = np.array_split(shares - GRAM_RESOLUTION, -(-len(shares) // _VARIABLES_AT_ONCE))
        return np.concatenate([p_value(part, self.sums[:, :1], exact=self.exact) for part in parts])
