"""The sums over variables that the correction for scaling needs, a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ascakit._linalg import column_squares, complement, row_products, without
from ascakit._structured import Matrix, dense
from ascakit._tolerances import SAME_VALUE, ZERO_SS_AFTER_STEPS
from ascakit._types import Bools, Floats, Ints
from ascakit.design.memo import once_per_design
from ascakit.design.stored import Task
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.reduction import unit_means
from ascakit.inference.resampling.robust.rows import Rows

# Two units with a mean of their own have equal squares, which no unmixing can tell apart.
_INSEPARABLE = 1e-2


@once_per_design
def _fixed_nuisance(hypothesis: Hypothesis) -> Matrix:
    """Return the coordinates of the intercept and the other fixed terms."""
    random = {name for name, term in hypothesis.others.items() if term.random}
    return hypothesis.space.span(name for name in hypothesis.adjusted_for if name not in random)


@once_per_design
def _unmixing(hypothesis: Hypothesis) -> Floats:
    """Return the inverse of the entrywise R * R, which turns squared residuals into variances."""
    fixed = dense(hypothesis.space.row_basis @ _fixed_nuisance(hypothesis))
    squares = np.square(np.eye(len(fixed)) - fixed @ fixed.T)
    return np.asarray(np.linalg.pinv(squares, _INSEPARABLE, hermitian=True))


def _moments(weights: Floats, missing_mask: Bools | None, values: Floats) -> Floats:
    """Return the count, and the weighted sums of 1, y and y^2, for each row of weights."""
    observed = np.ones((len(values), 1)) if missing_mask is None else 1.0 - missing_mask
    values = values if missing_mask is None else np.where(missing_mask, 0, values)
    sums = (weights > 0) @ observed, weights @ observed, weights @ values, weights @ values**2
    return np.array(np.broadcast_arrays(*sums))


@dataclass(frozen=True, eq=False)
class _Chunk:
    """Some variables of the samples."""

    hypothesis: Hypothesis
    data: Decomposition

    @property
    def power(self) -> Floats:
        """The power of its SD by which each variable was divided. That of ranks is a constant."""
        data = self.data
        return data.scale_power * (
            np.ones(data.shape[1]) if data.rank_step is None else data.rank_step == 0
        )

    @property
    def residuals(self) -> Floats:
        """What the other fixed terms leave of the units, with no effect in imputed values."""
        hypothesis = self.hypothesis
        units = unit_means(self.data, hypothesis.units).within(hypothesis.space).data.table
        values = units.by_row(
            units.reduced_rows(complement(_fixed_nuisance(hypothesis)), lambda _: np.asarray)
        )
        if self.data.missing_mask is not None and hypothesis.units.means is None:
            values -= self.data.missing_mask * (
                units.rows(hypothesis.basis) @ (hypothesis.basis.T @ units.coordinates)
            )
        return values

    def rescaling(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the variables' variances, and for each row of weights a factor on their squares.

        That factor puts the weighted SD in the place of the plain one; it is 0 if there is none.
        """
        data, weights = self.data, np.vstack([np.ones(weights.shape[1]), weights])

        def task(rows: slice) -> Callable[[Floats], Floats]:
            return partial(
                _moments,
                weights[:, rows],
                None if data.missing_mask is None else data.missing_mask[rows],
            )

        on_values: Task[Floats] = data.reduced_rows(np.eye(data.space.rank), task)
        sums: Floats = data.over_rows(on_values, np.add)
        if data.outside is not None:
            sums += _moments(np.ones((1, len(data.outside))), np.isnan(data.outside), data.outside)
        count, (mean, square) = sums[0], sums[2:] / np.maximum(sums[1], SAME_VALUE)
        variances = (square - mean**2) * count / np.maximum(count - 1, 1)
        varies = variances[1:] > SAME_VALUE * square[1:].clip(square[0])
        ratios = np.maximum(variances[0], 0) / np.where(varies, variances[1:], np.inf)
        return variances[0], ratios**self.power


def _relative_squares(chunk: _Chunk) -> tuple[Floats, Bools]:
    """Return the squared residuals over their mean, and mark the scaled variables that have any."""
    squares = np.square(chunk.residuals)
    means = squares.sum(axis=0) / (len(squares) - _fixed_nuisance(chunk.hypothesis).shape[1])
    varies = (means > ZERO_SS_AFTER_STEPS * column_squares(chunk.data.coordinates)) & (
        chunk.power > 0
    )
    squares /= np.where(varies, means, np.inf)
    return squares, varies


def _of_squares(chunk: _Chunk) -> list[Floats]:
    squares, varies = _relative_squares(chunk)
    return [row_products(squares), np.asarray(varies.sum())]


def _residual_squares(weights: Floats, chunk: _Chunk) -> list[Floats]:
    _, (factors,) = chunk.rescaling(weights[None])
    squares = np.square(without(chunk.hypothesis.space.row_basis, chunk.residuals))
    return [squares @ factors]


def _of_folds(rows: Rows, folds: list[Ints], weights: Floats, chunk: _Chunk) -> list[Floats]:
    residuals, (variances, factors) = rows.take(chunk.residuals), chunk.rescaling(weights)
    grams = (
        row_products(residuals[fold] * np.sqrt(f)) for fold, f in zip(folds, factors, strict=True)
    )
    return [variances.sum(), factors @ variances, row_products(residuals), *grams]


def _on_chunk(
    work: Callable[[_Chunk], list[Floats]], hypothesis: Hypothesis, data: Decomposition
) -> list[Floats]:
    return work(_Chunk(hypothesis, data))


@dataclass(frozen=True, eq=False)
class RescaledProducts:
    """A term's units, with their variables scaled in other ways than the model's.

    Samples outside the `data` always have the weight 1 in an SD.
    """

    hypothesis: Hypothesis
    data: Decomposition

    def _summed(self, work: Callable[[_Chunk], list[Floats]]) -> list[Floats]:
        return self.data.summed_over_variables(partial(_on_chunk, work, self.hypothesis))

    def of_squares(self) -> Floats:
        """Return the inner products of the units' variances, each relative to its variable's.

        Unmixed squares have the covariance ``2 inverse(R * R)`` plus a diagonal one, whatever
        the kurtosis. That is taken off.
        """
        return self._unmixed(*self._summed(_of_squares))

    def _unmixed(self, gram: Floats, count: Floats) -> Floats:
        unmixing = _unmixing(self.hypothesis)
        return np.asarray(unmixing @ gram @ unmixing - 2 * count * unmixing)

    def of_squares_by_set(self, sets: Sequence[Ints]) -> Iterator[Floats]:
        """Yield `of_squares` for each set of variables."""
        squares, varies = _relative_squares(_Chunk(self.hypothesis, self.data))
        rows = np.ascontiguousarray(squares.T)
        return (self._unmixed(rows[own].T @ rows[own], varies[own].sum()) for own in sets)

    def residual_squares(self, weights: Floats) -> Floats:
        """Return each unit's squared residual, under SDs with these weights for the samples."""
        return self._summed(partial(_residual_squares, weights))[0]

    def of_folds(
        self, rows: Rows, folds: list[Ints], weights: Floats
    ) -> tuple[Floats, list[Floats]]:
        """Return the rows' inner products, and those of each fold's under its own weighted SDs.

        The latter are brought back to the total variance of the data.
        """
        total, totals, plain, *grams = self._summed(partial(_of_folds, rows, folds, weights))
        return plain, [
            gram * (total / (fold_total or np.inf))
            for gram, fold_total in zip(grams, totals, strict=True)
        ]
