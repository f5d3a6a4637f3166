"""The arithmetic of MANOVA: canonical variates, their four statistics, and the tests of those."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ascakit._checks import AS_FIXED
from ascakit._interrupts import interruptibly
from ascakit._linalg import column_squares, row_products, row_squares, squared_norm, symmetric_eigen
from ascakit._structured import Matrix, Structured, dense
from ascakit._tolerances import CANCELLATION, NEGLIGIBLE, ZERO_SS
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.svd import principal_axes, signs
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.compression import CellBasis
from ascakit.inference.resampling.corrections.crossed import crossed_ems_excess
from ascakit.inference.resampling.draws import Permutations
from ascakit.inference.resampling.engine import ResampledStatistic, Resampling
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.rotation import Rotations
from ascakit.inference.resampling.shuffling import whitening
from ascakit.inference.resampling.terms import FitUnderTest, Outcome
from ascakit.inference.resampling.unit_data import UnitData

_COLLINEAR = 1e-16  # of a sum of squares
_SUSPICIOUS_T = 1.0
_NO_SINGLE_ERROR = (
    "its error combines crossed random terms, which no one covariance matrix stands for. Use "
    f"permutation_test, or make a random factor fixed: {AS_FIXED}"
)


@dataclass(frozen=True, eq=False)
class _Variates:
    """The solutions of ``B v = eigenvalue * W v``, for W shrunk towards a target.

    `weights` is variables x variates, with ``v' W v`` equal to the error's degrees of freedom.
    `rank` is the number of independent variables in the error.
    """

    eigenvalues: Floats
    weights: Floats
    shrinkage: float
    rank: int


def criteria(eigenvalues: Floats) -> dict[str, Floats]:
    """Return the four statistics of MANOVA from the eigenvalues l along the last axis.

    They are ``prod(1 / (1 + l))``, ``sum(l / (1 + l))``, ``sum(l)`` and ``max(l)``.
    """
    unexplained = 1 / (1 + eigenvalues)
    return {
        "wilks": unexplained.prod(axis=-1),
        "pillai": (eigenvalues * unexplained).sum(axis=-1),
        "hotelling_lawley": eigenvalues.sum(axis=-1),
        "roy": eigenvalues.max(axis=-1, initial=0),
    }


def _ledoit_wolf(standardised: Floats) -> float:
    """Estimate how far correlations should shrink to zero, from the smaller cross-product."""
    n_rows, width = standardised.shape
    narrow = standardised.T if n_rows > width else standardised
    squares = np.square(standardised)
    whole = squared_norm(row_products(narrow))
    correlations = whole - squared_norm(squares.sum(axis=0))
    if correlations <= 1e-12 * whole:
        return 1.0
    products = squared_norm(row_squares(standardised)) - squared_norm(squares)
    return float(np.clip((n_rows * products / correlations - 1) / (n_rows - 1), 0, 1))


def _ss_or_infinity(data: Decomposition, squares: Floats) -> Floats:
    """Return each variable's sum of squares, or infinity where rounding alone could give it."""
    whole = column_squares(data.coordinates) + column_squares(data.residuals)
    return np.where(squares > ZERO_SS * whole, squares, np.inf)


def _canonical_variates(
    data: Decomposition, basis: Matrix, shrinkage: float | None, target: str
) -> _Variates | None:
    """Set the effect in an orthonormal subspace against the residuals; None if they are singular.

    A `shrinkage` of None is estimated. Constant variables count for nothing.
    """
    effect, error_df = basis.T @ data.coordinates, data.space.residual_df
    within = column_squares(data.residuals)
    total = _ss_or_infinity(data, within + column_squares(effect))
    lengths = np.sqrt(np.maximum(within, _COLLINEAR * total))
    error, live = data.residuals / lengths, np.isfinite(total)
    if not error.any():
        return None
    weight = _ledoit_wolf(error) if shrinkage is None else shrinkage
    if target == "scalar" and weight:
        lengths = np.where(live, np.sqrt(within.mean()), np.inf)
        error = data.residuals / lengths
    effect = effect / lengths
    squares, axes = principal_axes(error, min(error_df, len(lengths)), _COLLINEAR * live.sum())

    def whiten(rows: Floats) -> Floats:
        inside = rows @ axes
        scaled: Floats = (inside / np.sqrt((1 - weight) * squares + weight)) @ axes.T
        return scaled + (rows - inside @ axes.T) / np.sqrt(weight) if weight else scaled

    outside = squared_norm(effect - effect @ axes @ axes.T)
    if not weight and outside > 1e-12 * (squared_norm(effect) + live.sum()):
        return None
    count = min(len(effect), int(live.sum()) if weight else len(squares))
    eigenvalues, directions = principal_axes(whiten(effect), count, ZERO_SS)
    weights = (whiten(directions.T) * np.sqrt(error_df) / lengths).T
    return _Variates(eigenvalues, weights * signs(weights), weight, len(squares))


def f_approximations(variates: _Variates, df: int, error_df: int) -> dict[str, dict[str, float]]:
    """Turn each statistic into an F: Rao's for Wilks, Pillai's for the traces, a bound for Roy."""
    from scipy.special import fdtrc

    value, rank = criteria(variates.eigenvalues), variates.rank
    few, many, spare = min(rank, df), max(rank, df), error_df - rank
    power = np.sqrt((rank**2 * df**2 - 4) / (rank**2 + df**2 - 5)) if few > 1 else 1.0
    rao = power * (error_df - (rank - df + 1) / 2) - (rank * df - 2) / 2
    unexplained = (1 / (1 + variates.eigenvalues)).sum() + few - len(variates.eigenvalues)
    ratios = {
        "wilks": (np.expm1(np.log1p(variates.eigenvalues).sum() / power), rank * df, rao),
        "pillai": (value["pillai"] / unexplained, rank * df, few * (spare + few)),
        "hotelling_lawley": (value["hotelling_lawley"] / few, rank * df, few * (spare - 1) + 2),
        "roy": (value["roy"], many, error_df - many + df),
    }
    rows = {}
    for name, (ratio, num_df, den_df) in ratios.items():
        f = float(ratio * den_df / num_df) if den_df > 0 else np.nan
        rows[name] = {"statistic": float(value[name]), "f": f, "num_df": num_df, "den_df": den_df}
        rows[name]["p_value"] = float(fdtrc(num_df, den_df, f))
    return rows


def _spectrum(values: Floats, dimension: int) -> tuple[Floats, Floats]:
    """Return the eigenvalues of the rows' inner products that are not zero, and their vectors."""
    if values.shape[1] > len(values):
        squares, vectors = symmetric_eigen(row_products(values))
        squares, vectors, least = squares[::-1], vectors[:, ::-1], CANCELLATION
    else:
        cost = values.size * values.shape[1]
        vectors, singular, _ = interruptibly(lambda: np.linalg.svd(values, False), cost)
        squares, least = singular**2, CANCELLATION * 1e-3
    count = min(int((squares > least * squares[0]).sum()), dimension)
    return squares[:count] / squares[0], np.ascontiguousarray(vectors[:, :count])


def _few_rows(stack: Floats) -> Floats:
    """Turn each matrix into one with the same column products, and no more rows than columns."""
    if stack.shape[1] <= stack.shape[2]:
        return stack
    return np.asarray(np.linalg.qr(stack, mode="r"))


@dataclass(frozen=True, eq=False)
class _Criterion:
    """A statistic of any basis, given as its cosines with the principal axes of the data.

    The effect and the error add up to the same matrix in every draw, so Woodbury's identity leaves
    only a df x df problem.
    """

    name: str
    squares: Floats
    width: int
    error_df: int
    shrinkage: float | None

    def _estimate(self, cosines: Floats, error: Floats) -> Floats:
        """Return Ledoit and Wolf's weight in the form of Chen et al. (2010).

        The plain one depends on the rows' leverages, which are less even in a draw than in the
        design. With many variables that would pass for an effect.
        """
        image, df = cosines * self.squares, self.error_df
        effect = image @ cosines.transpose(0, 2, 1)
        norm = squared_norm(self.squares) - 2 * np.square(image).sum(axis=(1, 2))
        norm += np.square(effect).sum(axis=(1, 2))
        numerator = (df - 2) / df * norm + error**2
        denominator = (df + 2) * (norm - error**2 / self.width)
        weight = numerator / np.where(denominator > 0, denominator, 1)
        return np.where(denominator > numerator, weight, 1).clip(NEGLIGIBLE, 1)

    def __call__(self, cosines: Floats) -> Floats:
        total, cosines = self.squares.sum(), _few_rows(cosines)
        error = np.maximum(
            total - np.square(cosines).sum(axis=1) @ self.squares, CANCELLATION * total
        )
        weight = self._estimate(cosines, error) if self.shrinkage is None else self.shrinkage
        error_weight = np.reshape(1 - weight, (-1, 1))
        gain = self.squares / (error_weight * self.squares + (weight * error / self.width)[:, None])
        shares = np.linalg.eigvalsh((cosines * gain[:, None]) @ cosines.transpose(0, 2, 1))
        eigenvalues = shares / np.maximum(1 - error_weight * shares, CANCELLATION)
        if self.name == "wilks":  # so that large values are extreme, and none underflows
            return np.asarray(np.log1p(eigenvalues).sum(axis=1))
        return criteria(eigenvalues)[self.name]


def _structured_times(rows: Matrix, matrix: Floats, permutations: Ints) -> Floats:
    return rows.T @ matrix[permutations]


def _shuffled_cosines(scheme: Scheme, vectors: Floats) -> Callable[[Ints], Floats]:
    hypothesis, space = scheme.hypothesis, scheme.hypothesis.space
    columns, nuisance = space.basis @ hypothesis.basis, hypothesis.nuisance(scheme.strata)
    both, width = np.hstack([dense(space.row_basis @ nuisance), vectors]), nuisance.shape[1]
    times: Callable[[Ints], Floats]
    if isinstance(columns, Structured):
        times = partial(_structured_times, columns[space.cell], both)
    else:
        times = partial(CellBasis(columns, space.cell).times, matrix=both)

    def cosines(permutations: Ints) -> Floats:
        products = _few_rows(times(permutations))
        whiten, rank = whitening(products[..., :width])
        # A coding that falls into the other terms has fewer df, and is no peer of the observed one.
        return np.asarray((whiten @ products[..., width:])[rank == products.shape[1]])

    return cosines


def _canonical_statistic(
    scheme: Scheme,
    data: Decomposition,
    statistic: str,
    shrinkage: float | None,
    target: str,
    resampling: Resampling,
) -> ResampledStatistic:
    """Set up a marginalized or a rotation test.

    For the diagonal target, variables are standardised once, by their SD adjusted for the other
    terms. No draw changes that SD, so none costs anything in the number of variables.
    """
    hypothesis, space = scheme.hypothesis, scheme.hypothesis.space
    values = data.reduced(hypothesis.basis)
    total = _ss_or_infinity(data, column_squares(values))
    values *= np.isfinite(total) if target == "scalar" and shrinkage != 0 else total**-0.5
    dimension = hypothesis.df + space.residual_df
    squares, vectors = _spectrum(values, dimension)
    width = int(np.isfinite(total).sum())
    criterion = _Criterion(statistic, squares, width, space.residual_df, shrinkage)
    observed = float(criterion(((space.row_basis @ hypothesis.basis).T @ vectors)[None])[0])
    # A draw's error is a difference, so between distant groups its statistic keeps few digits.
    effect = column_squares(hypothesis.basis.T @ data.coordinates)
    ratio = (effect / total).sum() / (column_squares(data.residuals) / total).sum()
    slack = min(NEGLIGIBLE + CANCELLATION * ratio, 0.5)

    def null(cosines: Floats) -> Floats:
        statistics = criterion(cosines)
        tied = np.isclose(statistics, observed, rtol=slack, atol=1e-14)
        return np.where(tied, observed, statistics)

    shape, draws = (space.n_rows, hypothesis.df), (resampling.n_permutations, resampling.seed)
    if scheme.method == "rotation":
        rotations = Rotations(dimension, len(squares), hypothesis.df, *draws)
        return ResampledStatistic(
            observed, rotations, lambda bases: bases.transpose(0, 2, 1), null, shape
        )
    shuffles = Permutations(scheme.arrangements, *draws)
    return ResampledStatistic(observed, shuffles, _shuffled_cosines(scheme, vectors), null, shape)


def _variance_follows_leverage(hypothesis: Hypothesis, data: Decomposition, target: str) -> bool:
    """Tell whether units of high leverage in a term have larger variances, which biases it."""
    space = hypothesis.space
    one_minus_h = 1 - space.leverages[space.cell]
    has_residual = one_minus_h > NEGLIGIBLE
    weights = row_squares(space.row_basis @ hypothesis.basis)[has_residual]
    if hypothesis.equal_leverages or len(weights) < 3:
        return False
    total = _ss_or_infinity(data, column_squares(data.reduced(hypothesis.basis)))
    squares = np.square(data.residuals) @ (np.isfinite(total) if target == "scalar" else 1 / total)
    variances = squares[has_residual] / one_minus_h[has_residual]
    excess = weights / weights.sum() - one_minus_h[has_residual] / one_minus_h.sum()
    variances = (variances - variances.mean()) / (variances.max() or 1)
    return bool(excess @ variances > _SUSPICIOUS_T * np.linalg.norm(excess) * variances.std())


@dataclass(frozen=True, eq=False)
class TermFit:
    """A term's canonical variates, on the units that replicate it."""

    scheme: Scheme
    units: UnitData
    variates: _Variates


def fit_terms(
    fit: FitUnderTest,
    schemes: Sequence[Scheme],
    shrinkage: float | None,
    target: str,
) -> tuple[dict[str, TermFit], dict[str, str]]:
    """Fit the terms that have an error matrix, and say why each of the others has none."""
    counts = Counter(scheme.hypothesis.term.name for scheme in schemes)
    fits, refused = {}, {}
    for scheme, problem in zip(schemes, fit.problems(schemes), strict=True):
        hypothesis, name = scheme.hypothesis, scheme.hypothesis.term.name
        if counts[name] > 1 or crossed_ems_excess(fit.design, hypothesis):
            refused[name] = _NO_SINGLE_ERROR
            continue
        units = problem.units
        if variates := _canonical_variates(units.data.table, hypothesis.basis, shrinkage, target):
            fits[name] = TermFit(scheme, units, variates)
            continue
        if not units.data.residual_ss:
            refused[name] = "its error is zero in every variable. Use permutation_test"
            continue
        refused[name] = (
            f"its error matrix is singular, with {hypothesis.space.residual_df} df for "
            f"{fit.data.shape[1]:,} variables. Use fewer variables, none of them constant "
            "within groups, or shrinkage='auto'"
        )
    return fits, refused


def resample_terms(
    fits: dict[str, TermFit],
    statistic: str,
    shrinkage: float | None,
    target: str,
    resampling: Resampling,
) -> dict[str, Outcome]:
    """Test each term by its scheme."""
    statistics = [
        _canonical_statistic(
            fit.scheme, fit.units.data.table, statistic, shrinkage, target, resampling
        )
        for fit in fits.values()
    ]
    nulls = resampling.run(statistics)
    return {
        name: Outcome(t.observed, null, t.draws.exact, f.scheme.method, statistic, str(f.scheme))
        for (name, f), t, null in zip(fits.items(), statistics, nulls, strict=True)
    }


def _may_not_be_exchangeable(fit: TermFit, target: str) -> bool:
    hypothesis = fit.scheme.hypothesis
    return (
        fit.units.correction is not None
        or _variance_follows_leverage(hypothesis, fit.units.data.table, target)
        or hypothesis.has_series
    )


def robust_floors(
    fit: FitUnderTest, fits: dict[str, TermFit], blocks: Any, target: str, resampling: Resampling
) -> dict[str, Outcome]:
    """Run the robust test for the terms whose units may not be exchangeable.

    Heteroscedastic or correlated errors bias any ratio of effect to error, and with many variables
    a slight bias is always significant.
    """
    suspect = [name for name in fits if _may_not_be_exchangeable(fits[name], target)]
    if not suspect:
        return {}
    if target == "diagonal":
        data = fit.data.table
        squares = column_squares(data.coordinates) + column_squares(data.residuals)
        sd = np.sqrt(np.where(squares > 0, squares, np.inf) / (data.shape[0] - 1))
        fit = replace(fit, data=data.rescaled(1 / sd, scale_power=1.0))
    return fit.run_robust(suspect, resampling.quiet, blocks)
