"""What a power study draws its data from: stated sizes, or estimates from a pilot."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from ascakit._checks import InputError
from ascakit._interrupts import interruptibly
from ascakit._linalg import column_squares, row_products, squared_norm, symmetric_eigen
from ascakit._structured import Matrix
from ascakit._types import Floats, Ints
from ascakit.datasets.simulation import draw_effect, draw_errors
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS
from ascakit.factorize import ASCAModel
from ascakit.factorize.table import mean_squares
from ascakit.factorize.variances import variance_components


class Population(Protocol):
    """A source of data for a design, whose rows repeat some rows of the original one."""

    @property
    def sizes(self) -> dict[str, float]:
        """The root mean square of each term's effect, and of the residuals."""

    @property
    def n_variables(self) -> int:
        """The number of responses."""

    def draw(self, design: Design, rows: Ints, term: str, rng: np.random.Generator) -> Floats:
        """Draw one term's part of the data, samples x variables."""


@dataclass(frozen=True)
class Stated:
    """Effects of stated sizes, distributed at random over the levels and variables."""

    sizes: dict[str, float]
    n_variables: int
    correlation: float

    def draw(self, design: Design, rows: Ints, term: str, rng: np.random.Generator) -> Floats:
        """Draw one term's part of the data."""
        if term == RESIDUALS:
            return self.sizes[term] * draw_errors(
                len(rows), self.n_variables, self.correlation, rng
            )
        return self.sizes[term] * draw_effect(design, term, self.n_variables, rng)


@dataclass(frozen=True, eq=False)
class Covariance:
    """The matrix ``root' root + diag(unique_sds ** 2)``, which is never formed."""

    root: Floats
    unique_sds: Floats

    @classmethod
    def estimate(cls, deviations: Floats, df: int, total: float) -> Self:
        """Estimate it from deviations with `df` degrees of freedom, and give it this trace.

        Few samples make any variables look correlated, which would understate the power. So the
        covariances shrink until their sum of squares is its unbiased estimate for normal data.
        """
        root = deviations / (np.sqrt(squared_norm(deviations)) or 1)
        short = root.T if len(root) > root.shape[1] else root
        gram = row_products(short)
        if len(root) > root.shape[1]:
            squares, axes = symmetric_eigen(gram)
            root = (axes * np.sqrt(np.maximum(squares, 0))).T
        variances = column_squares(root)
        diagonal = squared_norm(variances)
        off_diagonal = squared_norm(gram) - diagonal
        unbiased = (off_diagonal - (1 - diagonal) / df) * df**2 / max((df - 1) * (df + 2), 1)
        correlated = off_diagonal > 0 and unbiased > 0
        shrinkage = float(np.sqrt(min(unbiased / off_diagonal, 1))) if correlated else 0.0
        return cls(np.sqrt(shrinkage * total) * root, np.sqrt((1 - shrinkage) * total * variances))

    def draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        """Draw independent normal rows."""
        scores = rng.standard_normal((n_rows, len(self.root)))
        shared = interruptibly(lambda: scores @ self.root, n_rows * self.root.size)
        return shared + self.unique_sds * rng.standard_normal(shared.shape)


@dataclass(frozen=True, eq=False)
class Pilot:
    """A pilot's fixed effects, shrunk for their estimation error, and its random variation."""

    sizes: dict[str, float]
    n_variables: int
    effects: dict[str, tuple[Matrix, Floats]]
    covariances: dict[str, Covariance]

    @classmethod
    def of(cls, model: ASCAModel) -> Self:
        """Estimate everything from a fit."""
        design, data = model.design, model.decomposition
        if data.missing_mask is not None:
            raise InputError(
                "A pilot with imputed values would understate the residual variance. Fit its "
                "complete variables or samples, or state the sizes with effects=."
            )
        if not data.residual_ss:
            raise InputError("The pilot leaves no residuals, so its error variance is unknown.")
        ms, variances = mean_squares(design, model.ss), variance_components(design, data)
        totals, effects, covariances = {}, {}, {}
        for name, term in design.terms.items():
            if term.random:
                deviations = design.space.hypotheses[name].T @ data.coordinates
                totals[name] = variances[name]
                covariances[name] = Covariance.estimate(deviations, design.df[name], totals[name])
                continue
            error = max(float(design.error_terms[name].mean_square(ms)), 0)
            signal_share = 1 - error / ms[name] if ms[name] > error else 0
            effect = design.full_model_effect(name)
            basis = design.space.row_basis @ effect.span
            core = np.sqrt(signal_share) * (effect.estimator @ data.coordinates)
            effects[name] = basis, core
            totals[name] = squared_norm(basis @ core) / len(design)
        totals[RESIDUALS] = variances[RESIDUALS]
        covariances[RESIDUALS] = Covariance.estimate(
            data.residuals, design.df[RESIDUALS], totals[RESIDUALS]
        )
        sizes = {name: (total / len(model.variables)) ** 0.5 for name, total in totals.items()}
        return cls(sizes, len(model.variables), effects, covariances)

    def draw(self, design: Design, rows: Ints, term: str, rng: np.random.Generator) -> Floats:
        """Draw one term's part of the data."""
        if term in self.effects:
            basis, core = self.effects[term]
            return basis[rows] @ core
        if term == RESIDUALS:
            return self.covariances[term].draw(len(rows), rng)
        z = design.random_loadings[term]
        return (z @ self.covariances[term].draw(z.shape[1], rng))[design.space.cell]
