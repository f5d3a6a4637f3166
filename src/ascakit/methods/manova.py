"""MANOVA, and its regularised form for more variables than samples."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import AS_FIXED, check_choice
from ascakit._interrupts import interruptibly
from ascakit._linalg import column_squares, row_products, row_squares, squared_norm, symmetric_eigen
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._structured import Matrix, Structured, dense
from ascakit._tolerances import CANCELLATION, NEGLIGIBLE, ZERO_SS
from ascakit._types import Floats, Ints, Seed
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Components, component_fields
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.effect_model import EffectModel, check_model, refuse_weights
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

CRITERIA = ("wilks", "pillai", "hotelling_lawley", "roy")
TARGETS = ("diagonal", "scalar")

_COLLINEAR = 1e-16  # of a sum of squares
_SUSPICIOUS_T = 1.0
_NO_SINGLE_ERROR = (
    "its error combines crossed random terms, which no one covariance matrix stands for. Use "
    f"permutation_test, or make a random factor fixed: {AS_FIXED}"
)
_METHODS = ("auto", "f", "marginalized", "rotation")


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


def _criteria(eigenvalues: Floats) -> dict[str, Floats]:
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


def _f_approximations(variates: _Variates, df: int, error_df: int) -> dict[str, dict[str, float]]:
    """Turn each statistic into an F: Rao's for Wilks, Pillai's for the traces, a bound for Roy."""
    from scipy.special import fdtrc

    value, rank = _criteria(variates.eigenvalues), variates.rank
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
        return _criteria(eigenvalues)[self.name]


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
class _TermFit:
    """A term's canonical variates, on the units that replicate it."""

    scheme: Scheme
    units: UnitData
    variates: _Variates


def _fit_terms(
    fit: FitUnderTest,
    schemes: Sequence[Scheme],
    shrinkage: float | None,
    target: str,
) -> tuple[dict[str, _TermFit], dict[str, str]]:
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
            fits[name] = _TermFit(scheme, units, variates)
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


def _resample_terms(
    fits: dict[str, _TermFit],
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


def _may_not_be_exchangeable(fit: _TermFit, target: str) -> bool:
    hypothesis = fit.scheme.hypothesis
    return (
        fit.units.correction is not None
        or _variance_follows_leverage(hypothesis, fit.units.data.table, target)
        or hypothesis.has_series
    )


def _robust_floors(
    fit: FitUnderTest, fits: dict[str, _TermFit], blocks: Any, target: str, resampling: Resampling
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


@dataclass(frozen=True, eq=False, repr=False)
class Manova(Result):
    """Each term of a model against the covariance of its error. :func:`manova` makes one.

    Attributes
    ----------
    statistic : str
        The one behind the p-values.
    target : str or None
        What the error was shrunk towards; None for classical MANOVA.
    seed : int or None
        Passing it as ``rng`` repeats the draws.
    """

    statistic: str
    target: str | None
    seed: int | None
    _model: ASCAModel
    _fits: dict[str, _TermFit]
    _refused: dict[str, str]
    _outcomes: dict[str, Outcome]
    _floors: dict[str, Outcome]
    _notes: list[str]

    def _approximations(self, name: str) -> dict[str, dict[str, float]]:
        fit = self._fits[name]
        hypothesis = fit.scheme.hypothesis
        return _f_approximations(fit.variates, hypothesis.df, hypothesis.space.residual_df)

    def _row(self, name: str) -> dict[str, Any]:
        hypothesis, variates = self._fits[name].scheme.hypothesis, self._fits[name].variates
        tests = [outcomes[name] for outcomes in (self._outcomes, self._floors) if name in outcomes]
        decisive = max(tests, key=lambda test: test.p_value, default=None)
        p = decisive.p_value if decisive else self._approximations(name)[self.statistic]["p_value"]
        return {
            "df": hypothesis.df,
            "error_df": hypothesis.space.residual_df,
            "error_term": hypothesis.units.name,
            **({"shrinkage": variates.shrinkage} if self.target else {}),
            **{key: float(value) for key, value in _criteria(variates.eigenvalues).items()},
            "p_value": p,
            "method": decisive.method if decisive else "f",
        }

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each term, with its error, the four statistics, ``p_value`` and ``method``.

        A term that could not be tested has an empty row, and the printed result says why.
        """
        rows = pd.DataFrame([self._row(name) for name in self._fits], index=list(self._fits))
        return rows.reindex(
            [n for n in self._model.design.terms if n in self._fits | self._refused]
        )

    @property
    def approximations(self) -> pd.DataFrame:
        """For each term and statistic: its value, ``f``, ``num_df``, ``den_df`` and ``p_value``.

        Roy's F is an upper bound, so its p-value is a lower bound and no test.
        """
        if self.target:
            raise ValueError("No F approximation holds under shrinkage. Use the table's p-values.")
        rows = {(n, key): row for n in self._fits for key, row in self._approximations(n).items()}
        return pd.DataFrame(list(rows.values()), index=pd.MultiIndex.from_tuples(list(rows)))

    @property
    def eigenvalues(self) -> dict[str, Floats]:
        """For each term, the ratios of effect to error along its canonical variates."""
        return {name: fit.variates.eigenvalues for name, fit in self._fits.items()}

    def canonical(self, term: str) -> Components:
        """Return a term's canonical variates.

        The scores are the effect plus its error, with unit error variance in classical MANOVA. The
        loadings are the weights that give them from the preprocessed variables. With many
        variables, scores separate the levels even in pure noise: judge by the p-value.
        """
        model, wanted = self._model, self._model.design.term(term)
        if wanted.name not in self._fits:
            why = self._refused.get(wanted.name, "it was not asked for, or no error df remain")
            raise ValueError(f"{wanted.name!r} has no canonical variates: {why}.")
        fit = self._fits[wanted.name]
        hypothesis, values = fit.scheme.hypothesis, fit.variates.eigenvalues
        scores = fit.units.data.table.reduced(hypothesis.basis) @ fit.variates.weights
        scores, shares = scores[hypothesis.units.of_sample], values / values.sum()
        return Components(
            method="Canonical variates",
            term=wanted.name,
            **component_fields(model, scores, fit.variates.weights, shares),
            explained_of=f"the separation by {wanted.name}",
            labels=model.design.labels([*wanted.factors, *wanted.covariates]),
        )

    def _sections(self) -> Iterator[Section]:
        yield f"{'Regularised ' if self.target else ''}MANOVA: {self._model.design.formula}"
        yield from self._model.description + self._notes
        yield self.table
        shrunk = f", with the error shrunk to a {self.target} matrix" if self.target else ""
        yield f"The p-values are those of {self.statistic}{shrunk}."
        for name, test in self._outcomes.items():
            yield f"{name}: {test.scheme}; {len(test.null):,} draws; {test.p_text}."
        if self._floors:
            yield (
                "The errors may be correlated or have unequal variances for "
                f"{', '.join(self._floors)}, so no p-value there is below the robust test's."
            )
        yield from (f"{name} was not tested: {why}." for name, why in self._refused.items())
        if self.seed is not None:
            yield f"Repeat with rng={self.seed}."


def _read_shrinkage(shrinkage: Any) -> float | None:
    if isinstance(shrinkage, str) and shrinkage == "auto":
        return None
    number = isinstance(shrinkage, Real) and not isinstance(shrinkage, bool)
    if not (number and 0 <= float(shrinkage) <= 1):
        raise ValueError(f"shrinkage={shrinkage!r} must be 'auto', or a number from 0 to 1.")
    return float(shrinkage)


def _read_method(method: str, statistic: str, weight: float | None, blocks: Any) -> str:
    check_choice("method", method, _METHODS)
    check_choice("statistic", statistic, CRITERIA)
    classical = weight == 0 and blocks is None
    if method == "f" and not (classical and statistic != "roy"):
        raise ValueError(
            "No F approximation holds under shrinkage, with blocks= or for Roy's root. Use "
            "method='auto'."
        )
    if method != "auto":
        return method
    return "marginalized" if not classical else "rotation" if statistic == "roy" else "f"


def manova(
    model: EffectModel,
    shrinkage: float | str = 0,
    *,
    target: str = "diagonal",
    statistic: str = "wilks",
    method: str = "auto",
    n_permutations: int = 9999,
    terms: str | Sequence[str] | None = None,
    blocks: Any = None,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> Manova:
    """Test each term against the covariance matrix of its error (MANOVA, rMANOVA).

    Unlike ASCA, this finds an effect that lies in a direction of small error variance. A term whose
    error is a random term is tested on the means of that term's levels.

    Parameters
    ----------
    model : EffectModel
        A fit to complete data. A mixed model is tested by least squares.
    shrinkage : float or "auto"
        The weight of `target` in the error matrix. Zero is classical MANOVA, which needs no more
        variables than error df. ``"auto"`` is rMANOVA, with Ledoit and Wolf's weight.
    target : {"diagonal", "scalar"}
        Uncorrelated variables with their own variances, or with their mean variance.
    statistic : {"wilks", "pillai", "hotelling_lawley", "roy"}
        The one that gives the p-values.
    method : {"auto", "f", "marginalized", "rotation"}
        ``"f"`` is the F approximation, and the others resample as in :func:`permutation_test`.
        ``"auto"`` is ``"marginalized"`` with shrinkage or blocks, else ``"rotation"`` for Roy's
        root, else ``"f"``.
    n_permutations, terms, blocks, rng, progress
        As in :func:`permutation_test`.

    Returns
    -------
    Manova

    See Also
    --------
    permutation_test : Tests that add up the variables' sums of squares.
    permanova : Tests on any distance.

    Notes
    -----
    Under shrinkage the test has its own form of the statistic, which costs nothing in the number
    of variables. They are standardised once, by their SD adjusted for the other terms, and every
    draw estimates the weight again as in Chen et al. Where the errors may have unequal variances or
    be correlated, no p-value is below the robust test's.

    References
    ----------
    Engel et al. (2015), Anal. Chim. Acta 899:1. Ledoit & Wolf (2004), J. Multivar. Anal. 88:365.
    Chen, Wiesel, Eldar & Hero (2010), IEEE Trans. Signal Process. 58:5016.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design)
    >>> result = ak.manova(model, "auto", n_permutations=999, rng=0)
    >>> float(result.table.loc["diet", "p_value"])
    0.001
    >>> ax = ak.viz.scores(result.canonical("diet"))
    """
    check_model("manova", model)
    refuse_weights("manova", model, "Use permutation_test(model).")
    check_choice("target", target, TARGETS)
    model.responses.refuse_missing(
        "MANOVA needs complete data: drop them, or use permutation_test."
    )
    weight, resampling = _read_shrinkage(shrinkage), Resampling.of(n_permutations, rng, progress)
    method, fit = _read_method(method, statistic, weight, blocks), FitUnderTest.of(model)
    fit = replace(fit, data=fit.data.table.columns(slice(None)))  # variates need every variable

    schemes = fit.plan("rotation" if method == "f" else method, terms, blocks)
    fits, refused = _fit_terms(fit, schemes, weight, target)
    if refused and (terms is not None or not fits):
        raise ValueError("MANOVA cannot test {!r}: {}.".format(*next(iter(refused.items()))))
    outcomes, floors = {}, {}
    if method != "f":
        outcomes = _resample_terms(fits, statistic, weight, target, resampling)
    if weight != 0:
        floors = _robust_floors(fit, fits, blocks, target, resampling)
    shrunk_to, seed = None if weight == 0 else target, resampling.seed if outcomes else None
    tested, notes = model.least_squares.tested, model.test_notes
    return Manova(statistic, shrunk_to, seed, tested, fits, refused, outcomes, floors, notes)
