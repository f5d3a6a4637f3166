"""Expected mean squares, and the error term that they give each term."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ascakit._linalg import column_squares, squared_norm
from ascakit._structured import Matrix, exact_row_squares, side_by_side
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats
from ascakit.design.space import Space
from ascakit.design.terms import RESIDUALS, Term

Coefficients = dict[str, float]


@dataclass(frozen=True)
class ErrorTerm:
    """The mean squares whose weighted sum is the denominator of a term's F.

    Attributes
    ----------
    weights : dict
        The coefficient of each mean square, largest first. Empty if no such sum exists.
    units : tuple of str
        The coarsest random terms that contain the tested term, whose levels are its replicates,
        or else ``"Residuals"``. There are several where random factors cross.

    See Also
    --------
    Design.error_terms, Design.ems
    """

    weights: Coefficients
    units: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.weights)

    def __str__(self) -> str:
        parts = (
            f"{'-' if weight < 0 else '+'} "
            + ("" if abs(abs(weight) - 1) < NEGLIGIBLE else f"{abs(weight):.4g}*")
            + name
            for name, weight in self.weights.items()
        )
        return " ".join(parts).removeprefix("+ ") or "none"

    @property
    def main(self) -> str:
        """The one of `units` with the largest coefficient."""
        return max(self.units, key=lambda name: round(self.weights.get(name, 0), 9))

    def mean_square(self, mean_squares: Mapping[str, float | Floats]) -> Floats:
        """Combine mean squares, which may be numbers or arrays."""
        return np.asarray(sum(w * mean_squares[name] for name, w in self.weights.items()))

    def df(self, mean_squares: Mapping[str, float | Floats], df: Mapping[str, int]) -> Floats:
        """Return the degrees of freedom, by Satterthwaite: ``(Σ w MS)² / Σ ((w MS)² / df)``."""
        combined = self.mean_square(mean_squares)
        if len(self.weights) == 1:
            return np.full_like(combined, df[next(iter(self.weights))])
        # Shares, because the square of a mean square can overflow or underflow.
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = {name: w * mean_squares[name] / combined for name, w in self.weights.items()}
            return np.asarray(1 / sum(share**2 / df[name] for name, share in shares.items()))


def expected_mean_squares(space: Space, Z: Mapping[str, Matrix]) -> dict[str, Coefficients]:
    """Give each mean square's coefficient for each variance, by Hartley's synthesis.

    For a term with the hypothesis projection P, a random term with the design matrix Z has the
    coefficient ``trace(Z' P Z) / df``. The model is the unrestricted one: every level of a random
    term has its own effect.
    """
    coordinates = {name: space.coordinates(columns) for name, columns in Z.items()}
    table = {}
    for name, hypothesis in space.hypotheses.items():
        row = {}
        for source, columns in coordinates.items():
            trace = float(exact_row_squares(hypothesis.T @ columns).sum())
            negligible = trace < NEGLIGIBLE**2 * squared_norm(columns)
            row[source] = 0.0 if negligible else trace / hypothesis.shape[1]
        table[name] = row | {RESIDUALS: 1.0}
    if space.residual_df:
        table[RESIDUALS] = dict.fromkeys(coordinates, 0.0) | {RESIDUALS: 1.0}
    return table


def fixed_parts(space: Space, fixed: Iterable[str]) -> dict[str, list[str]]:
    """List the fixed effects in each mean square; Types I and II may let in other terms'."""
    spans = {name: space.spans[name] for name in fixed}
    names, effects_in = list(spans), {}
    columns = side_by_side(np.empty((space.rank, 0)), *spans.values())
    owner = np.repeat(np.arange(len(spans)), [span.shape[1] for span in spans.values()])
    for name, hypothesis in space.hypotheses.items():
        shares = np.bincount(owner, column_squares(hypothesis.T @ columns))
        effects_in[name] = [names[i] for i in np.flatnonzero(shares > NEGLIGIBLE)]
    return effects_in


def error_term(name: str, terms: Mapping[str, Term], ems: Mapping[str, Coefficients]) -> ErrorTerm:
    """Return the denominator of a term's F, with the units that replicate the term."""
    return ErrorTerm(_error_weights(name, ems), _error_units(terms[name], terms))


def _error_units(term: Term, terms: Mapping[str, Term]) -> tuple[str, ...]:
    """Find the coarsest random terms that contain a term.

    The weights cannot tell: under imbalance the residuals can outweigh the subjects.
    """
    finer = {
        name
        for name, other in terms.items()
        if other.random and term.name in other.contains and {*other.covariates} <= term.variables
    }
    coarsest = (name for name in terms if name in finer and not terms[name].contains & finer)
    return tuple(coarsest) or (RESIDUALS,)


def _error_weights(name: str, ems: Mapping[str, Coefficients]) -> Coefficients:
    """Find the sum of mean squares with the same expectation as this term's under the null."""
    sources = [source for source in ems[name] if source != name]
    candidates = [source for source in sources if source in ems]
    if not candidates:
        return {}
    if sources == [RESIDUALS]:
        return {RESIDUALS: 1.0}
    coefficients = np.array([[ems[row][source] for row in candidates] for source in sources])
    under_null = np.array([ems[name][source] for source in sources])
    weights = matching_weights(coefficients, under_null).round(12)
    order = np.argsort(-np.round(weights, 9), kind="stable")
    return {candidates[i]: float(weights[i]) for i in order if abs(weights[i]) > 0}


def matching_weights(coefficients: Floats, expected: Floats) -> Floats:
    """Solve ``coefficients @ weights = expected`` for the weights of mean squares.

    `coefficients` is variances x mean squares, or a stack of such. No solution gives NaN.
    """
    # Random slopes put their rows in the covariate's units.
    row_scales = np.maximum(np.abs(coefficients).max(axis=-1), np.abs(expected))[..., None]
    row_scales[row_scales == 0] = 1
    coefficients, target = coefficients / row_scales, expected[..., None] / row_scales
    weights = np.linalg.pinv(coefficients, rcond=1e-12) @ target
    slack = NEGLIGIBLE * np.abs(target).max(axis=-2)
    solved = np.abs(coefficients @ weights - target).max(axis=-2) < slack
    return np.where(solved, weights[..., 0] * (np.abs(weights[..., 0]) > slack), np.nan)
