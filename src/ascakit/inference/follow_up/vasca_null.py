"""VASCA's null distribution: the sum of the top variables' shares, ranked anew in every draw.

A variable's share is its partial eta squared, ``SS / (SS + error SS)``, which rises with its F. The
error SS is weighted to allow for unequal variances (heteroscedasticity).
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
_CHUNK_WIDTH = 512
RESCALED, ROTATIONS = "rescaled shuffles", "rotations"

# With fewer, sign flips are too coarse, and variances too uncertain to rescale by.
_LEAST_ERROR_DF = 8
_VARIABLES_AT_ONCE = 2048
_GROUP_SIZE, _MANY = 16, 10_000
# Groups whose residual SDs are closer than this ratio need no rescaling.
_UNEQUAL_SDS = 1.15
_BALANCING_STEPS = 20
_MOST_SDS, _MOST_BULK_WIDTHS, _BULK = 4, 6, 0.9


def _error_weights(hypothesis: Hypothesis) -> Floats:
    """Return each cell's weight on its squared residuals, ``g / (1 - h) * residual df / df``.

    h is the leverage in the model, and g that in the term. As in the HC2 estimator, the weighted
    error then matches the term's null sum of squares even if the cells' variances differ. The g of
    cells with h = 1 is shared among all residuals.
    """
    space = hypothesis.space
    term_leverage, one_minus_h = row_squares(space.basis @ hypothesis.basis), 1 - space.leverages
    replicated = one_minus_h > NEGLIGIBLE
    unreplicated = space.counts @ (term_leverage * ~replicated) / space.residual_df
    weights = term_leverage * replicated / np.maximum(one_minus_h, NEGLIGIBLE) + unreplicated
    return np.asarray(weights * space.residual_df / hypothesis.df)


def observed_shares(
    hypothesis: Hypothesis, values: Floats, least_variances: Floats | float = 0
) -> Floats:
    """Return each variable's share, for a table or a stack of them."""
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
        """Prepare for data whose part in the model lies within the `permuted` coordinates."""
        space, weights = hypothesis.space, _error_weights(hypothesis)[:, None]
        root = np.sqrt(space.counts)[:, None]
        model, term = root * (space.basis @ permuted), space.basis @ hypothesis.basis
        # What the fit takes from the weighted sum of squares is a form of low rank.
        span = orthonormal(np.hstack([model, weights * model]))
        weighted, tested = span.T @ (weights * span), span.T @ (root * term)
        annihilator = np.eye(len(weighted)) - (span.T @ model) @ (model.T @ span)
        form = annihilator @ weighted @ annihilator - weighted + tested @ tested.T
        values, axes = np.linalg.eigh(form)
        needed = np.abs(values) > NEGLIGIBLE
        basis = CellBasis(np.hstack([dense(term), span @ axes[:, needed] / root]), space.cell)
        corrections = np.pad(values[needed], (hypothesis.df, 0))
        return cls(basis, hypothesis.df, corrections, CellBasis(weights, space.cell))

    def stretched(self, sds: Floats) -> Self:
        """Multiply whatever lands in a cell by that cell's relative SD."""
        basis, weights = self.basis, self.weights
        return replace(
            self,
            basis=CellBasis(basis.columns * sds[:, None], basis.cell),
            weights=CellBasis(weights.columns * np.square(sds)[:, None], weights.cell),
        )

    def _from_sums(self, sums: Floats, weighted_total: Floats, out: Floats) -> None:
        squares = np.square(sums, out=sums)
        ss = squares[:, 0] if self.df == 1 else squares[:, : self.df].sum(axis=1)
        denominator = self.corrections @ squares
        denominator += weighted_total
        np.divide(ss, np.maximum(denominator, NEGLIGIBLE, out=denominator), out=out)

    def _chunks(self, values: Floats) -> list[tuple[slice, Floats, Floats]]:
        """Cut the variables into chunks, each with its weighted sums of squares as they stand."""
        weights = self.weights.columns[self.basis.cell, 0]
        chunks = ((columns, values[:, columns]) for columns in spans(values.shape[1], _CHUNK_WIDTH))
        return [(columns, chunk, weights @ np.square(chunk)) for columns, chunk in chunks]

    def shuffler(self, values: Floats) -> Callable[[Ints], Floats]:
        """Return the map from permutations to draws x variables."""
        chunks = self._chunks(values)
        squares = np.square(values) if np.ptp(self.weights.columns) > NEGLIGIBLE else None

        def shuffled(moves: Ints) -> Floats:
            sums, shares = self.basis.multiplier(moves), np.empty((len(moves), values.shape[1]))
            moved = None if squares is None else self.weights.times(moves, squares)[:, 0]
            for columns, chunk, total in chunks:
                weighted_total = total if moved is None else moved[:, columns]
                self._from_sums(sums(chunk), weighted_total, shares[:, columns])
            return shares

        return shuffled

    def flipper(self, values: Floats) -> Callable[[Floats], Floats]:
        """Return the map from the rows' signs to draws x variables."""
        chunks = self._chunks(values)
        basis_rows = np.ascontiguousarray(self.basis.columns[self.basis.cell].T)

        def flipped(signs: Floats) -> Floats:
            signed = (signs[:, None, :] * basis_rows).reshape(-1, len(values))
            shares = np.empty((len(signs), values.shape[1]))
            for columns, chunk, total in chunks:
                sums = (signed @ chunk).reshape(len(signs), len(basis_rows), -1)
                self._from_sums(sums, total, shares[:, columns])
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
    contenders = np.take_along_axis(groups, best, axis=-1).reshape(*rows, -1)
    return np.concatenate([contenders, shares[..., end:]], axis=-1)


def top_sums(shares: Floats, sizes: Ints) -> Floats:
    """Add up the largest values along the last axis, for each size of set."""
    shares = _contenders(shares, int(sizes[-1]))
    first = max(shares.shape[-1] - int(sizes[-1]), 0)
    top = np.sort(np.partition(shares, first)[..., first:])[..., ::-1]
    return top.cumsum(axis=-1)[..., np.minimum(sizes, top.shape[-1]) - 1]


def _top_set_statistic(
    draws: Draws, shares: Callable[[Any], Floats], sizes: Ints, values: Floats, width: int
) -> ResampledStatistic:
    """Set up draws that each give the top sums for all `sizes`, and last the mean share."""
    varying = max(np.count_nonzero(column_squares(values)), 1)

    def statistic(drawn_shares: Floats) -> Floats:
        return np.column_stack([top_sums(drawn_shares, sizes), drawn_shares.sum(axis=1) / varying])

    n_rows, n_variables = values.shape
    # A draw holds `width` sums for one chunk of variables, and a share for each of them all.
    rows = max(n_rows, min(n_variables, _CHUNK_WIDTH), n_variables // width)
    return ResampledStatistic(np.nan, draws, shares, statistic, (rows, width))


def _flip_clusters(hypothesis: Hypothesis) -> Strata | None:
    """Return the subjects, if they are many or small enough to change sign as wholes."""
    subjects = hypothesis.random_strata
    if not hypothesis.has_series:
        return subjects if subjects.names else None
    contrasts = np.bincount(subjects.codes) - 1
    enough = hypothesis.space.residual_df >= _LEAST_ERROR_DF * contrasts[contrasts > 0].mean()
    return subjects if enough else None


def _rotated(
    hypothesis: Hypothesis, values: Floats, sizes: Ints, n_draws: int, seed: int
) -> ResampledStatistic:
    """Rotate the residuals of the reduced model, which is exact for normal errors."""
    model = dense(hypothesis.space.row_basis)
    basis = complement(model @ hypothesis.nuisance())
    coordinates, rank = basis.T @ values, basis.shape[1]
    if values.shape[1] < rank:
        coordinates = np.asarray(np.linalg.qr(coordinates, mode="r"))

    def shares(frames: Floats) -> Floats:
        return observed_shares(hypothesis, basis @ frames @ coordinates)

    draws = Rotations(rank, rank, len(coordinates), n_draws, seed)
    return _top_set_statistic(draws, shares, sizes, values, len(values))


def _bootstrapped(
    hypothesis: Hypothesis, values: Floats, sizes: Ints, n_draws: int, seed: int
) -> ResampledStatistic:
    """Draw residuals from their own cells, which keeps each cell's ties (Westfall & Young 1993)."""
    residuals = without(hypothesis.space.row_basis, values)
    draws = Bootstraps(hypothesis.groups, n_draws, seed)
    return _top_set_statistic(
        draws, lambda rows: observed_shares(hypothesis, residuals[rows]), sizes, values, len(values)
    )


def _sign_flipped(
    hypothesis: Hypothesis, values: Floats, sizes: Ints, n_draws: int, seed: int
) -> ResampledStatistic:
    """Flip the signs of the reduced model's residuals, by unit or subject: a wild bootstrap."""
    space = hypothesis.space
    if subjects := _flip_clusters(hypothesis):
        cluster, permuted = subjects.codes, hypothesis.permuted(subjects)
    else:
        cluster, permuted = np.arange(space.n_rows), np.eye(space.rank)
        one_minus_h = 1 - row_squares(space.row_basis @ hypothesis.nuisance())
        values = values / np.sqrt(np.maximum(one_minus_h, NEGLIGIBLE))[:, None]
    shares = Shares.of(hypothesis, permuted)
    flipped, draws = shares.flipper(values), Signs(int(cluster.max()) + 1, n_draws, seed)
    return _top_set_statistic(
        draws, lambda d: flipped(d[:, cluster]), sizes, values, shares.basis.width
    )


def _relative_sds(hypothesis: Hypothesis, values: Floats) -> Floats:
    """Estimate each unit's relative residual SD, from its group and all variables."""
    space, groups = hypothesis.space, hypothesis.groups
    df = np.bincount(groups, 1 - space.leverages[space.cell])
    squares = group_sums(np.square(without(space.row_basis, values)), groups)
    estimable = (df > 0.5) & (squares.sum(axis=1) > NEGLIGIBLE)
    squares, relative = squares[estimable], np.ones(len(df))
    # Weigh the variables after the groups are evened out, or large variances would be understated.
    for _ in range(_BALANCING_STEPS * bool(estimable.any())):
        totals = np.maximum((1 / relative[estimable]) @ squares, NEGLIGIBLE)
        variances = squares @ (1 / totals) / df[estimable]
        relative[estimable] = variances / variances.mean()
    return np.asarray(np.sqrt(relative)[groups])


def _off_centre(residuals: Floats) -> Floats:
    """Move each variable against its skew, by its skewness times its standard error.

    A sample that lacks its distribution's long tail has both a low mean and a small variance.
    With unequal variances that gives the largest statistics, which centred residuals never repeat.
    """
    centred = residuals - residuals.mean(axis=0)
    cubes = np.einsum("ij,ij,ij->j", centred, centred, centred)
    squares = np.maximum(column_squares(centred), NEGLIGIBLE)
    # A variable that a few samples hold would move so far that its draws outrank every marker.
    bulk = np.quantile(np.abs(centred - np.median(centred, axis=0)), _BULK, axis=0)
    most = np.minimum(_MOST_SDS * np.sqrt(squares / len(centred)), _MOST_BULK_WIDTHS * bulk)
    return np.asarray(residuals - np.clip(cubes / squares, -most, most) / np.sqrt(len(centred)))


def _rescaled_shuffles(
    hypothesis: Hypothesis, values: Floats, sizes: Ints, n_draws: int, seed: int
) -> ResampledStatistic | None:
    """Permute standardised residuals, and give each the SD of the group where it lands."""
    space, sds = hypothesis.space, _relative_sds(hypothesis, values)
    if sds.max() < _UNEQUAL_SDS * sds.min():
        return None
    shares = Shares.of(hypothesis, np.eye(space.rank)).stretched(sds[first_rows(space.cell)])
    nuisance = orthonormal(space.row_basis @ hypothesis.nuisance() / sds[:, None])
    residuals = _off_centre(without(nuisance, values / sds[:, None]))
    draws = Permutations(Arrangements(space.cell, np.zeros_like(space.cell)), n_draws, seed)
    return _top_set_statistic(draws, shares.shuffler(residuals), sizes, values, shares.basis.width)


def permutation_strata(scheme: Scheme, alpha: float) -> tuple[Strata | None, bool]:
    """Return the permutation strata, or None for rotations; and whether p can reach alpha.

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
    n_draws: int,
    seed: int,
) -> dict[str, ResampledStatistic]:
    """Set up the draws, by their descriptions. A set must stand out among each kind.

    Shuffles within `strata` keep a skewed variable's shape, and sign flips keep each unit's own
    variance. Rescaled shuffles keep both, as far as the variables share their variance ratios.
    Bootstraps keep the ties of the variables that are `tied` at a value of each level's own.
    """
    statistics, replicated = {}, hypothesis.space.residual_df >= _LEAST_ERROR_DF
    if strata is None:
        statistics[ROTATIONS] = _rotated(hypothesis, values, sizes, n_draws, seed)
    else:
        shares = Shares.of(hypothesis, hypothesis.permuted(strata))
        draws = Permutations(Arrangements(hypothesis.space.cell, strata.codes), n_draws, seed)
        within = f" within {' and '.join(strata.names)}" if strata.names else ""
        statistics[f"shuffles{within}"] = _top_set_statistic(
            draws, shares.shuffler(values), sizes, values, shares.basis.width
        )
    independent = replicated and strata is not None and not hypothesis.random_strata.names
    if independent and (rescaled := _rescaled_shuffles(hypothesis, values, sizes, n_draws, seed)):
        statistics[RESCALED] = rescaled
    if replicated:
        statistics["sign flips"] = _sign_flipped(hypothesis, values, sizes, n_draws, seed)
    if tied.any():
        statistics["bootstraps of tied variables"] = _bootstrapped(
            hypothesis, values[:, tied], sizes, n_draws, seed
        )
    return statistics


@dataclass(frozen=True, eq=False)
class TopSetNull:
    """The sums over the top variables, draws x sizes of set. The first size is 1.

    `means` has each draw's mean over all variables.
    """

    sums: Floats
    means: Floats
    exact: bool

    def p_value(self, observed: Floats) -> float:
        """Test the top sums, adjusted for trying several sizes of set by the min-P method."""
        return float(min_p(observed, self.sums, exact=self.exact, tie=GRAM_RESOLUTION).min())

    def familywise(self, shares: Floats) -> Floats:
        """Return single-step max-T p-values: each share against the draws' largest."""
        chunks = np.array_split(shares - GRAM_RESOLUTION, -(-len(shares) // _VARIABLES_AT_ONCE))
        return np.concatenate([p_value(c, self.sums[:, :1], exact=self.exact) for c in chunks])
