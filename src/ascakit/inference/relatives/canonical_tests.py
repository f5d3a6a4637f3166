"""P-values for the statistics of MANOVA: F approximations, and resampling under shrinkage."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ascakit._interrupts import interruptibly
from ascakit._linalg import column_squares, row_products, row_squares, squared_norm, symmetric_eigen
from ascakit._structured import Structured
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.relatives.canonical import Variates, criteria, varying
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.compression import CellBasis
from ascakit.inference.resampling.draws import Permutations
from ascakit.inference.resampling.engine import Trial
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.rotation import Rotations
from ascakit.inference.resampling.shuffling import whitening

# Inner products resolve eigenvalues down to this share of the largest.
_RESOLVED = 1e-13
_TIE = 1e-9
_SUSPICIOUS_T = 1.0


def f_approximations(variates: Variates, df: int, error_df: int) -> dict[str, dict[str, float]]:
    """Turn each statistic into an F: Rao's for Wilks, Pillai's for the traces, a bound for Roy."""
    from scipy.special import fdtrc

    found, rank = criteria(variates.eigenvalues), variates.rank
    few, many, spare = min(rank, df), max(rank, df), error_df - rank
    power = np.sqrt((rank**2 * df**2 - 4) / (rank**2 + df**2 - 5)) if few > 1 else 1.0
    rao = power * (error_df - (rank - df + 1) / 2) - (rank * df - 2) / 2
    unexplained = (1 / (1 + variates.eigenvalues)).sum() + few - len(variates.eigenvalues)
    ratios = {
        "wilks": (np.expm1(np.log1p(variates.eigenvalues).sum() / power), rank * df, rao),
        "pillai": (found["pillai"] / unexplained, rank * df, few * (spare + few)),
        "hotelling_lawley": (found["hotelling_lawley"] / few, rank * df, few * (spare - 1) + 2),
        "roy": (found["roy"], many, error_df - many + df),
    }
    rows = {}
    for name, (ratio, above, below) in ratios.items():
        f = float(ratio * below / above) if below > 0 else np.nan
        rows[name] = {"statistic": float(found[name]), "f": f, "num_df": above, "den_df": below}
        rows[name]["p_value"] = float(fdtrc(above, below, f))
    return rows


def _spectrum(values: Floats, dimension: int) -> tuple[Floats, Floats]:
    """Return the eigenvalues of the rows' inner products that are not zero, and their vectors."""
    if values.shape[1] > len(values):
        squares, vectors = symmetric_eigen(row_products(values))
        squares, vectors, least = squares[::-1], vectors[:, ::-1], _RESOLVED
    else:
        cost = values.size * values.shape[1]
        vectors, singular, _ = interruptibly(lambda: np.linalg.svd(values, False), cost)
        squares, least = singular**2, _RESOLVED * 1e-3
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
        above, below = (df - 2) / df * norm + error**2, (df + 2) * (norm - error**2 / self.width)
        return np.where(below > above, above / np.where(below > 0, below, 1), 1).clip(_TIE, 1)

    def __call__(self, cosines: Floats) -> Floats:
        total, cosines = self.squares.sum(), _few_rows(cosines)
        error = np.maximum(total - np.square(cosines).sum(axis=1) @ self.squares, _RESOLVED * total)
        weight = self._estimate(cosines, error) if self.shrinkage is None else self.shrinkage
        kept = np.reshape(1 - weight, (-1, 1))
        gain = self.squares / (kept * self.squares + (weight * error / self.width)[:, None])
        shares = np.linalg.eigvalsh((cosines * gain[:, None]) @ cosines.transpose(0, 2, 1))
        eigenvalues = shares / np.maximum(1 - kept * shares, _RESOLVED)
        if self.name == "wilks":  # so that large values are extreme, and none underflows
            return np.asarray(np.log1p(eigenvalues).sum(axis=1))
        return criteria(eigenvalues)[self.name]


def _structured_times(rows: Floats, matrix: Floats, permutations: Ints) -> Floats:
    return rows.T @ matrix[permutations]


def _shuffled_cosines(scheme: Scheme, vectors: Floats) -> Callable[[Ints], Floats]:
    hypothesis, space = scheme.hypothesis, scheme.hypothesis.space
    columns, nuisance = space.basis @ hypothesis.basis, hypothesis.nuisance(scheme.strata)
    both, width = np.hstack([space.row_basis @ nuisance, vectors]), nuisance.shape[1]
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


def canonical_trial(
    scheme: Scheme,
    data: Decomposition,
    statistic: str,
    shrinkage: float | None,
    target: str,
    draws: tuple[int, int],
) -> Trial:
    """Set up a marginalized or a rotation test; `draws` holds their number and the seed.

    For the diagonal target, variables are standardised once, by their spread without the other
    terms. No draw changes that spread, so none costs anything in the number of variables.
    """
    hypothesis, space = scheme.hypothesis, scheme.hypothesis.space
    values = data.keeping(hypothesis.basis)
    total = varying(data, column_squares(values))
    values *= np.isfinite(total) if target == "scalar" and shrinkage != 0 else total**-0.5
    dimension = hypothesis.df + space.residual_df
    squares, vectors = _spectrum(values, dimension)
    width = int(np.isfinite(total).sum())
    criterion = _Criterion(statistic, squares, width, space.residual_df, shrinkage)
    observed = float(criterion(((space.row_basis @ hypothesis.basis).T @ vectors)[None])[0])
    # A draw's error is a difference, so between distant groups its statistic keeps few digits.
    effect = column_squares(hypothesis.basis.T @ data.coordinates)
    ratio = (effect / total).sum() / (column_squares(data.residuals) / total).sum()
    slack = min(_TIE + _RESOLVED * ratio, 0.5)

    def null(cosines: Floats) -> Floats:
        found = criterion(cosines)
        return np.where(np.isclose(found, observed, rtol=slack, atol=1e-14), observed, found)

    shape = space.n_rows, hypothesis.df
    if scheme.method == "rotation":
        rotations = Rotations(dimension, len(squares), hypothesis.df, *draws)
        return Trial(observed, rotations, lambda bases: bases.transpose(0, 2, 1), null, shape)
    shuffles = Permutations(scheme.arrangements, *draws)
    return Trial(observed, shuffles, _shuffled_cosines(scheme, vectors), null, shape)


def noise_follows_leverage(hypothesis: Hypothesis, data: Decomposition, target: str) -> bool:
    """Tell whether the units that weigh most in a term look noisier, which inflates its size."""
    space = hypothesis.space
    left = 1 - space.leverages[space.cell]
    weights = row_squares(space.row_basis @ hypothesis.basis)[left > _TIE]
    if hypothesis.equal_leverages or len(weights) < 3:
        return False
    spread = varying(data, column_squares(data.keeping(hypothesis.basis)))
    squares = np.square(data.residuals) @ (
        np.isfinite(spread) if target == "scalar" else 1 / spread
    )
    noise = squares[left > _TIE] / left[left > _TIE]
    excess = weights / weights.sum() - left[left > _TIE] / left.sum()
    noise = (noise - noise.mean()) / (noise.max() or 1)
    return bool(excess @ noise > _SUSPICIOUS_T * np.linalg.norm(excess) * noise.std())
