"""Null draws of every variable's own statistic: the basis of max-T, `regions` and `vasca`.

No single kind of draw is exact under both skew and unequal variances. So there are several, and a
result must stand out among each kind:

Shuffles
    keep a skewed variable's shape. Where they are too few, rotations take their place.
Sign flips
    keep each unit's own variance (a wild bootstrap).
Rescaled shuffles
    keep both, as far as the variables share their ratios of variances. With few error df, rescaled
    rotations take the place of these and of the sign flips.
Bootstraps
    keep the ties of variables that are tied at a value of each level's own.

Weighted samples are not exchangeable, but their whitened residuals nearly are. So they are rotated
in place of shuffled, and rescaled shuffles keep the skew.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import factorial, prod
from typing import Any, Self

import numpy as np

from ascakit._checks import AS_FIXED, InputError, listing
from ascakit._groups import combine, first_rows, group_sums
from ascakit._linalg import column_squares, complement, orthonormal, row_squares, without
from ascakit._structured import dense
from ascakit._tolerances import NEGLIGIBLE, SAME_VALUE, ZERO_SS_AFTER_STEPS
from ascakit._types import Bools, Floats, Ints
from ascakit.design.whitened import WhitenedDesign
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.corrections.imputation import reimputed
from ascakit.inference.resampling.corrections.ties import rounding_variances, tie_tolerance
from ascakit.inference.resampling.draws import Arrangements, Bootstraps, Draws, Permutations, Signs
from ascakit.inference.resampling.engine import NullDistribution, ResampledStatistic, Resampling
from ascakit.inference.resampling.hypothesis import Hypothesis, Strata
from ascakit.inference.resampling.reduction import unit_data, unit_means
from ascakit.inference.resampling.rotation import Rotations
from ascakit.inference.resampling.shares import CHUNK_WIDTH, Shares, observed_shares
from ascakit.inference.resampling.terms import FitUnderTest

RESCALED, ROTATIONS = "rescaled shuffles", "rotations"

# With fewer, sign flips and rescaled shuffles are too coarse.
_LEAST_ERROR_DF = 8
_MANY = 10_000
# Groups whose residual SDs are closer than this ratio need no rescaling.
_UNEQUAL_SDS = 1.15
_BALANCING_STEPS = 20
_MOST_SDS, _MOST_BULK_WIDTHS, _BULK = 4, 6, 0.9


def tied_by_level(values: Floats, levels: Ints) -> Bools:
    """Mark the variables in which two levels or more are tied at medians that no other level has.

    Values that were imputed for each group look so. Shared ties, such as zeros, do not.
    """
    levels, tolerance, count = combine([levels], len(levels)), tie_tolerance(values), 0
    for level in np.flatnonzero(np.bincount(levels) > 1):
        members = levels == level
        median = np.quantile(values[members], 0.5, axis=0, method="lower")
        if (tied := (np.abs(values[members] - median) <= tolerance).sum(axis=0) > 1).any():
            count += tied & (np.abs(values[~members] - median) > tolerance).all(axis=0)
    return np.broadcast_to(count > 1, values.shape[1])


def _flip_clusters(hypothesis: Hypothesis) -> Strata | None:
    """Return the subjects, if they are many or small enough to change sign as wholes."""
    subjects = hypothesis.random_strata
    if not hypothesis.has_series:
        return subjects if subjects.names else None
    contrasts = np.bincount(subjects.codes) - 1
    enough = hypothesis.space.residual_df >= _LEAST_ERROR_DF * contrasts[contrasts > 0].mean()
    return subjects if enough else None


def relative_sds(hypothesis: Hypothesis, values: Floats) -> Floats:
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


def _is_robust(hypothesis: Hypothesis) -> bool:
    """Tell whether F withstands skew and unequal variances: between two equal groups.

    See Scheffé (1959), The Analysis of Variance, chapter 10.
    """
    return hypothesis.df == 1 and hypothesis.equal_leverages


def permutation_strata(scheme: Scheme, alpha: float) -> tuple[Strata | None, bool]:
    """Return the permutation strata, or None for rotations; and whether p can reach alpha.

    Too few shuffles give way to rotations only where each variable's F is robust.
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
    return (None, True) if _is_robust(hypothesis) else (strata, False)


def plan_variables(fit: FitUnderTest, term: str) -> Scheme:
    """Choose a term's scheme, which must have a single set of exchangeable units."""
    name = fit.design.term(term).name
    scheme, *others = fit.plan("auto", name)
    if others:
        raise InputError(
            f"{name!r} is replicated over crossed random terms "
            f"({listing(fit.design.error_terms[name].units)}), so single variables have no "
            f"exchangeable units. Use anova(model), or make a random factor fixed: {AS_FIXED}."
        )
    return scheme


@dataclass(frozen=True, eq=False)
class VariableTest:
    """A term's hypothesis in each variable.

    Attributes
    ----------
    hypothesis : Hypothesis
    strata : Strata or None
        The permutation strata; None if the design is too small for shuffles.
    values : ndarray
        Units x variables: adjusted for the other terms, and scaled to columns of length 1.
    factors : ndarray
        Those scale factors, which are 0 for constant variables.
    measured : ndarray
        The units' means, not adjusted.
    whitened : bool
        Whether the samples were weighted, and so are not exchangeable.
    prior_ss : ndarray or float
        What moderation adds to each error SS, in the units of `values`.
    prior_df : float
    """

    hypothesis: Hypothesis
    strata: Strata | None
    values: Floats
    factors: Floats
    measured: Floats
    whitened: bool = False
    prior_ss: Floats | float = 0.0
    prior_df: float = 0.0

    @classmethod
    def of(cls, fit: FitUnderTest, hypothesis: Hypothesis, strata: Strata | None) -> Self:
        """Reduce the data to the units. Missing values are imputed without the term."""
        data = fit.data.table
        if data.missing_mask is None:
            units = unit_means(data, hypothesis.units).data.table
        else:
            units = unit_data(fit.design, data, hypothesis.units).data.table
        units = reimputed(units, hypothesis)
        values = units.reduced(hypothesis.basis)
        squares = column_squares(values)
        varies = squares > ZERO_SS_AFTER_STEPS * (squares + column_squares(data.coordinates))
        factors = np.where(varies, squares, np.inf) ** -0.5
        values *= factors
        whitened = isinstance(fit.design, WhitenedDesign)
        return cls(hypothesis, strata, values, factors, units.values(), whitened)

    @property
    def shares(self) -> Floats:
        """Each variable's observed share."""
        # Shuffles keep ties, and rotations do not.
        rotated = self.strata is None or self.whitened
        least = rounding_variances(self.measured) * self.factors**2 if rotated else 0
        return observed_shares(self.hypothesis, self.values, least, self.prior_ss)

    @property
    def df(self) -> tuple[int, float]:
        """The degrees of freedom of the term and of its error."""
        return self.hypothesis.df, self.hypothesis.space.residual_df + self.prior_df

    def f(self, shares: Floats) -> Floats:
        """Turn shares into F. A variable without error gets one that is huge, but can be added."""
        df, error_df = self.df
        return np.asarray(shares / np.maximum(1 - shares, SAME_VALUE) * (error_df / df))

    def _drawn(
        self, draws: Draws, shares: Callable[[Any], Floats], width: int
    ) -> ResampledStatistic:
        n_rows, n_variables = self.values.shape
        # A draw holds `width` sums for one chunk of variables, and a share for each of them all.
        rows = max(n_rows, min(n_variables, CHUNK_WIDTH), n_variables // width)
        return ResampledStatistic(np.nan, draws, shares, np.asarray, (rows, width))

    def _shuffled(self, strata: Strata, n_draws: int, seed: int) -> ResampledStatistic:
        shares = Shares.of(self.hypothesis, self.hypothesis.permuted(strata))
        draws = Permutations(Arrangements(self.hypothesis.space.cell, strata.codes), n_draws, seed)
        return self._drawn(draws, shares.shuffler(self.values, self.prior_ss), shares.basis.width)

    def _rotated(self, n_draws: int, seed: int, sds: Floats | None = None) -> ResampledStatistic:
        """Rotate the residuals of the reduced model, at a common variance if `sds` are given.

        That is exact for normal errors with those relative SDs.
        """
        hypothesis, values = self.hypothesis, self.values
        nuisance = dense(hypothesis.space.row_basis) @ hypothesis.nuisance()
        if sds is not None:
            nuisance, values = orthonormal(nuisance / sds[:, None]), values / sds[:, None]
        basis = complement(nuisance)
        coordinates, rank = basis.T @ values, basis.shape[1]
        if values.shape[1] < rank:
            coordinates = np.asarray(np.linalg.qr(coordinates, mode="r"))
        stretched = basis if sds is None else sds[:, None] * basis

        def shares(frames: Floats) -> Floats:
            return observed_shares(hypothesis, stretched @ frames @ coordinates, 0, self.prior_ss)

        draws = Rotations(rank, rank, len(coordinates), n_draws, seed)
        return self._drawn(draws, shares, len(values))

    def _bootstrapped(self, tied: Bools, n_draws: int, seed: int) -> ResampledStatistic:
        """Draw residuals from their own cells, with each cell's ties (Westfall & Young 1993)."""
        hypothesis, prior_ss = self.hypothesis, np.broadcast_to(self.prior_ss, len(tied))[tied]
        residuals = without(hypothesis.space.row_basis, self.values[:, tied])

        def shares(rows: Ints) -> Floats:
            drawn = np.zeros((len(rows), len(tied)))
            drawn[:, tied] = observed_shares(hypothesis, residuals[rows], 0, prior_ss)
            return drawn

        return self._drawn(Bootstraps(hypothesis.groups, n_draws, seed), shares, len(residuals))

    def _sign_flipped(self, n_draws: int, seed: int) -> ResampledStatistic:
        """Flip the signs of the reduced model's residuals, by unit or subject."""
        hypothesis, space, values = self.hypothesis, self.hypothesis.space, self.values
        if subjects := _flip_clusters(hypothesis):
            cluster, permuted = subjects.codes, hypothesis.permuted(subjects)
        else:
            cluster, permuted = np.arange(space.n_rows), np.eye(space.rank)
            one_minus_h = 1 - row_squares(space.row_basis @ hypothesis.nuisance())
            values = values / np.sqrt(np.maximum(one_minus_h, NEGLIGIBLE))[:, None]
        shares = Shares.of(hypothesis, permuted)
        flipped = shares.flipper(values, self.prior_ss)
        draws = Signs(int(cluster.max()) + 1, n_draws, seed)
        return self._drawn(draws, lambda signs: flipped(signs[:, cluster]), shares.basis.width)

    def _rescaled_shuffles(self, n_draws: int, seed: int, sds: Floats) -> ResampledStatistic:
        """Permute standardised residuals, and give each the SD of the group where it lands."""
        hypothesis, space = self.hypothesis, self.hypothesis.space
        shares = Shares.of(hypothesis, np.eye(space.rank)).stretched(sds[first_rows(space.cell)])
        nuisance = orthonormal(space.row_basis @ hypothesis.nuisance() / sds[:, None])
        residuals = _off_centre(without(nuisance, self.values / sds[:, None]))
        draws = Permutations(Arrangements(space.cell, np.zeros_like(space.cell)), n_draws, seed)
        return self._drawn(draws, shares.shuffler(residuals, self.prior_ss), shares.basis.width)

    def _kinds(self, n_draws: int, seed: int) -> dict[str, ResampledStatistic]:
        hypothesis, strata, kinds = self.hypothesis, self.strata, {}
        replicated = hypothesis.space.residual_df >= _LEAST_ERROR_DF
        if strata is None or self.whitened:
            kinds[ROTATIONS] = self._rotated(n_draws, seed)
        else:
            within = f" within {' and '.join(strata.names)}" if strata.names else ""
            kinds[f"shuffles{within}"] = self._shuffled(strata, n_draws, seed)
        sds = relative_sds(hypothesis, self.values)
        unequal = sds.max() >= _UNEQUAL_SDS * sds.min()
        rescaled = replicated and unequal
        if (
            (rescaled or self.whitened)
            and strata is not None
            and not hypothesis.random_strata.names
        ):
            kinds[RESCALED] = self._rescaled_shuffles(n_draws, seed, sds if rescaled else sds**0)
        if replicated:
            kinds["sign flips"] = self._sign_flipped(n_draws, seed)
        elif unequal and not _is_robust(hypothesis):
            kinds["rescaled rotations"] = self._rotated(n_draws, seed, sds)
        if (tied := tied_by_level(self.measured, hypothesis.levels[hypothesis.term.name])).any():
            kinds["bootstraps of tied variables"] = self._bootstrapped(tied, n_draws, seed)
        return kinds

    def run(
        self, summary: Callable[[Floats], np.ndarray], resampling: Resampling
    ) -> dict[str, NullDistribution]:
        """Make each kind of draw. Keep what `summary` makes of the shares, draws x variables."""
        kinds = self._kinds(resampling.n_permutations, resampling.seed)
        nulls = resampling.run([replace(kind, statistic=summary) for kind in kinds.values()])
        return {
            name: NullDistribution(np.nan, null, kind.draws.exact)
            for (name, kind), null in zip(kinds.items(), nulls, strict=True)
        }

    def described(self, nulls: dict[str, NullDistribution]) -> str:
        """Say which draws were made."""
        counts = (f"{'all ' * null.exact}{len(null.null):,} {kind}" for kind, null in nulls.items())
        return f"Draws of the {self.hypothesis.units.description}: {', '.join(counts)}"
