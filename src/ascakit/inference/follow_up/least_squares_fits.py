"""Each variable's own least-squares fit, held in batches so that no loop runs over variables.

Arrays have the axes patterns x ... x variables. Complete variables share one pattern of observed
rows, and their bases lack the first axis; a variable with missing values has its own pattern.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ascakit._linalg import column_squares, extension, row_squares, transposed
from ascakit._structured import Matrix, Structured, dense
from ascakit._tolerances import NEGLIGIBLE, RANK_TOLERANCE, ROUNDING
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design
from ascakit.design.design import SS_TYPES
from ascakit.design.ems import ErrorTerm
from ascakit.design.estimability import is_estimable
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.decomposition import Decomposition, InMemory
from ascakit.factorize.missing.lost_levels import lost_rows
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.weighted import WeightedModel, relative_fit, weighted_chunks
from ascakit.inference.follow_up.contrasts import Estimates, factors_of, nan_unless_estimable, ratio
from ascakit.inference.follow_up.differences import Differences
from ascakit.inference.follow_up.moderation import Moderation
from ascakit.inference.follow_up.satterthwaite import (
    CombinedError,
    MeanSquare,
    moment_estimate,
    satterthwaite,
)


def _squares(stack: Matrix) -> Floats:
    if stack.ndim == 2:
        return column_squares(stack)[None]
    return np.asarray(np.einsum("ijk,ijk->ik", dense(stack), dense(stack)))


def _padded_bases(stack: Floats) -> Floats:
    """Return an orthonormal basis for each matrix, padded with zero columns."""
    left, singular, _ = np.linalg.svd(stack, full_matrices=False)
    return np.asarray(left * (singular > RANK_TOLERANCE)[:, None])


@dataclass(frozen=True, eq=False)
class _Batch:
    """Some variables, as coordinates in bases that are orthonormal on their observed rows.

    Attributes
    ----------
    design : Design
    columns : ndarray
        The variables' places in the result.
    coordinates, residual_ss : ndarray
    residual_df : ndarray
    root, dual, null_space : ndarray or None
        With weights or missing values, what `WeightedLeastSquares.root` gives.
    refit : callable or None
        Gives the batch with those three, if they were dropped to spare memory.
    """

    design: Design
    columns: Ints
    coordinates: Floats
    residual_ss: Floats
    residual_df: Floats
    root: Floats | None = None
    dual: Floats | None = None
    null_space: Floats | None = None
    refit: "Callable[[], _Batch] | None" = None

    @classmethod
    def lean(cls, fit: "Callable[[], _Batch]") -> "_Batch":
        """Keep a fit's mean squares, but not its matrices, which can be many times the data."""
        full = fit()
        lean = replace(full, root=None, dual=None, null_space=None, refit=fit)
        vars(lean).update(table=full.table, error_strata=full.error_strata)
        return lean

    @cached_property
    def _rounding(self) -> Floats:
        return np.asarray(ROUNDING**2 * (_squares(self.coordinates) + self.residual_ss))

    def _observed(self, columns: Matrix) -> Matrix:
        """Restate columns of the design's coordinates on the observed rows."""
        return columns if self.root is None else self.root @ columns

    def _estimators(
        self, contrasts: Matrix, squares: Callable[[Matrix], Floats] = _squares
    ) -> tuple[Matrix, Bools]:
        """Return the estimators of contrasts, given as columns, and mark the estimable ones."""
        estimators = contrasts if self.dual is None else self.dual @ contrasts
        if self.null_space is None or not self.null_space.size:
            return estimators, np.ones((1, 1), dtype=bool)
        return estimators, is_estimable(squares(self.null_space @ contrasts), squares(contrasts))

    def _hypothesis(self, name: str, adjusted_for: tuple[str, ...]) -> Matrix:
        space = self.design.space
        if {*adjusted_for} == {*space.adjusted_for[name]}:
            basis = space.hypotheses[name]
        else:
            basis = extension(space.span(adjusted_for), space.spans[name])
        if self.null_space is None:
            return basis
        if len(adjusted_for) == len(space.spans) - 1 and not self.null_space.size:
            return np.asarray(np.linalg.qr(dense(self._estimators(basis)[0]))[0])
        assert self.root is not None
        root = self.root / np.abs(self.root).max(axis=(1, 2), keepdims=True)  # ranks are relative
        nuisance, tested = (
            _padded_bases(dense(root @ space.span(adjusted_for))),
            dense(root @ basis),
        )
        return _padded_bases(tested - nuisance @ (nuisance.swapaxes(1, 2) @ tested))

    @cached_property
    def _random_designs(self) -> list[Matrix]:
        """The design matrix Z of each random term, in the coordinates."""
        matrices = self.design.random_loadings.values()
        return [self._observed(self.design.space.coordinates(z)) for z in matrices]

    def _variances(self, weights: Matrix, squares: Callable[[Matrix], Floats] = _squares) -> Floats:
        """Return each variance component's coefficient in var(w'y): w'ZZ'w, and last w'w."""
        coefficients = [squares(transposed(z) @ weights) for z in self._random_designs]
        of_residuals = squares(weights)
        for coefficient, z in zip(coefficients, self._random_designs, strict=True):
            size = _squares(z).sum(axis=1, keepdims=True) * of_residuals
            coefficient[coefficient < NEGLIGIBLE**2 * size] = 0
        return np.stack([*coefficients, of_residuals], axis=-1)

    def _mean_square(self, ss: Floats, df: Floats, expected: Floats) -> MeanSquare:
        divisor = np.maximum(df, 1)
        return MeanSquare(np.where(ss > self._rounding, ss, 0) / divisor, df, expected / divisor)

    def _adjusted_ms(self, name: str, adjusted_for: Iterable[str]) -> MeanSquare:
        basis = self._hypothesis(name, tuple(adjusted_for))
        expected = self._variances(basis).sum(axis=1)
        ss = _squares(transposed(basis) @ self.coordinates)
        return self._mean_square(ss, expected[:, -1:].round(), expected)

    @cached_property
    def sources(self) -> list[str]:
        """The names of the variances."""
        return [*self.design.random_loadings, RESIDUALS]

    @cached_property
    def table(self) -> dict[str, MeanSquare]:
        """The mean squares of the terms, by the design's type of SS, and of the residuals."""
        terms = self.design.space.adjusted_for.items()
        expected = self.residual_df * np.eye(len(self.sources))[-1]
        residuals = self._mean_square(self.residual_ss, self.residual_df, expected)
        by_term = {name: self._adjusted_ms(name, before) for name, before in terms}
        return by_term | {RESIDUALS: residuals}

    @cached_property
    def error_strata(self) -> list[MeanSquare]:
        """For each source, a mean square that is free of fixed effects, whatever the type of SS."""
        terms = self.design.terms
        random = []
        for name in self.sources[:-1]:
            others = (t for t in terms if t != name and name not in terms[t].contains)
            random.append(self._adjusted_ms(name, others))
        return [*random, self.table[RESIDUALS]]

    def error(self, name: str, mean_squares: list[MeanSquare]) -> CombinedError:
        """Return the denominator of a term's F, from the mean squares of the `sources`."""
        others = np.array([source != name for source in self.sources])
        return satterthwaite(self.table[name].expected, mean_squares, others)

    def variance_components(self) -> dict[str, Floats]:
        """Equate mean squares to their expectations. Estimates may be negative."""
        wanted = np.eye(len(self.sources))[:, None] + 0 * self.residual_df
        return {
            name: moment_estimate(unit, self.error_strata)
            for name, unit in zip(self.sources, wanted, strict=True)
        }

    def contrasts(
        self, contrasts: Matrix, strata: list[MeanSquare], differences: Differences | None
    ) -> tuple[Floats, CombinedError]:
        """Estimate each column's function of the coordinates, or the `differences` of these.

        The estimates and their variances have the axes contrasts x patterns x variables.
        """
        if self.refit is not None:
            return self.refit().contrasts(contrasts, strata, differences)
        squares = _squares if differences is None else differences.squares
        weights, estimable = self._estimators(contrasts, squares)
        estimates = (transposed(weights) @ self.coordinates).swapaxes(0, 1)
        if differences is not None:
            estimates = differences.of(estimates)
        variances = self._variances(weights, squares).swapaxes(0, 1)
        estimates[estimates**2 <= self._rounding * variances[..., -1:]] = 0
        estimable = estimable.T[..., None]
        error = satterthwaite(variances * estimable, strata)
        return np.where(estimable, estimates, np.nan), error


def _complete(design: Design, columns: Ints, coordinates: Floats, residual_ss: Floats) -> _Batch:
    df = np.full((1, 1), float(design.space.residual_df))
    return _Batch(design, columns, coordinates[None], residual_ss[None] * (df > 0), df)


def _weighted_batch(
    design: Design, basis: Floats, values: Callable[[], Floats], weights: Floats, columns: Ints
) -> _Batch:
    fit, largest = relative_fit(basis, weights)
    # Variables that share their weights are one pattern.
    by_pattern = values().T.reshape(len(largest), -1, len(basis))
    (root, dual, null_space), (coordinates, residuals) = fit.root, fit.regress(by_pattern)
    size = np.sqrt(largest)[:, None, None]
    root, dual = root * size, dual / size
    ss = largest[:, None] * _squares(residuals.swapaxes(1, 2))
    df = (np.count_nonzero(fit.weights, axis=1) - fit.rank)[:, None]
    coordinates = root @ coordinates.swapaxes(1, 2)
    return _Batch(design, columns, coordinates, ss * (df > 0), df, root, dual, null_space)


def _values(data: Decomposition, chunk: slice) -> Floats:
    return data.columns(chunk).values()


def _columns(values: Floats, chunk: slice) -> Floats:
    return values[:, chunk]


def _with_weights(
    design: Design, values: Callable[[slice], Floats], weights: Floats, columns: Ints
) -> Iterator[_Batch]:
    """Fit variables whose rows have weights, which are 0 where a value is missing."""
    if (weights == 1).all():
        split = InMemory.of(values(slice(None)), design.space)
        yield _complete(design, columns, split.coordinates, split.residual_column_squares)
        return
    basis = dense(design.space.row_basis)
    for chunk, own in weighted_chunks(basis, weights, len(columns)):
        arguments = design, basis, partial(values, chunk), own, columns[chunk]
        yield _Batch.lean(partial(_weighted_batch, *arguments))


def _by_lost_levels(design: Design, observed: Bools) -> Iterator[tuple[Design, Ints, Ints]]:
    """Group variables by the levels of random terms that they lack, and code each group anew.

    Otherwise one unmeasured subject would make the mean of its whole group unknown. With very
    many levels, coding each variable's own rows is cheaper than a dense basis for each.
    """
    many_levels = isinstance(design.space.basis, Structured)
    usable = observed.copy() if many_levels else np.ones_like(observed)
    for name in design.random_loadings:
        usable &= ~lost_rows(design, ~observed, name)
    keys = np.unique(np.packbits(usable, axis=0), axis=1, return_inverse=True)[1].ravel()
    for key in range(keys.max() + 1):
        members = np.flatnonzero(keys == key)
        rows = np.flatnonzero(usable[:, members[0]])
        try:
            yield design._observed_in(rows) if len(rows) < len(design) else design, rows, members
        except ValueError:  # too little is left for the formula: test what can still be estimated
            yield design, np.arange(len(design)), members


def _batches(model: ASCAModel, chosen: Ints | None = None) -> list[_Batch]:
    """Fit each variable, or the chosen ones, on its own observed rows and with their weights."""
    design, data = model.design, model.decomposition
    selection = slice(None) if chosen is None else chosen
    coordinates, residuals = data.coordinates[:, selection], data.residuals[:, selection]
    columns, ss = np.arange(coordinates.shape[1]), column_squares(residuals)
    if isinstance(model, WeightedModel):
        weights = model.weights if model.weights.shape[1] == 1 else model.weights[:, selection]
        return [*_with_weights(design, partial(_values, data.columns(selection)), weights, columns)]
    if (
        data.missing_mask is None
        or not (incomplete := data.missing_mask[:, selection].any(axis=0)).any()
    ):
        return [_complete(design, columns, coordinates, ss)]
    fits = [_complete(design, columns[~incomplete], coordinates[:, ~incomplete], ss[~incomplete])]
    values = data.rows(coordinates[:, incomplete]) + residuals[:, incomplete]
    observed, columns = ~data.missing_mask[:, selection][:, incomplete], columns[incomplete]
    for coded, rows, members in _by_lost_levels(design, observed):
        cells = np.ix_(rows, members)
        own = partial(_columns, values[cells])
        fits += _with_weights(coded, own, observed[cells].astype(float), columns[members])
    return [batch for batch in fits if len(batch.columns)]


def _gathered(fits: list[_Batch], results: Iterable[Floats]) -> Floats:
    """Put each batch's numbers in the order of the variables, keeping any leading axes."""
    by_batch = []
    for batch, result in zip(fits, results, strict=True):
        leading = np.shape(result)[:-2]
        full = np.broadcast_to(result, leading + batch.residual_ss.shape)
        by_batch.append(full.reshape(*leading, len(batch.columns)))
    gathered = np.concatenate(by_batch, axis=-1, dtype=float)
    if len(fits) > 1:
        gathered[..., np.concatenate([batch.columns for batch in fits])] = gathered.copy()
    return gathered


class LeastSquaresFits:
    """F-tests and contrasts whose errors follow from the expected mean squares."""

    def __init__(
        self, model: ASCAModel, columns: Ints | None = None, moderation: Moderation | None = None
    ) -> None:
        self._design, self._data, self._moderation = model.design, model.decomposition, moderation
        self._batches = _batches(model, columns)

    def _moderated(self, by_batch: list[list[MeanSquare]]) -> list[list[MeanSquare]]:
        """Moderate each source's mean squares on their own, over the variables of all batches."""
        if self._moderation is None:
            return by_batch
        batches, moderated = self._batches, [list[MeanSquare]() for _ in by_batch]
        for squares in zip(*by_batch, strict=True):
            value, df = self._moderation.moderated(
                _gathered(batches, (square.value for square in squares)),
                _gathered(batches, (square.df for square in squares)),
            )
            for batch, square, strata in zip(batches, squares, moderated, strict=True):
                own = batch.columns.reshape(batch.residual_ss.shape)
                expected = square.expected
                if len(strata) == len(batch.sources) - 1:  # without residual df, the prior serves
                    expected = np.where(df[own[:, :1]] > 0, np.eye(len(strata) + 1)[-1], expected)
                strata.append(MeanSquare(value[own], df[own], expected))
        return moderated

    @cached_property
    def _denominators(self) -> list[list[MeanSquare]]:
        return self._moderated([[b.table[source] for source in b.sources] for b in self._batches])

    @cached_property
    def _error_strata(self) -> list[list[MeanSquare]]:
        return self._moderated([batch.error_strata for batch in self._batches])

    @property
    def description(self) -> list[str]:
        """Sentences that say how the tests are made."""
        ss_type = self._design.ss_type
        lines = [f"{SS_TYPES[3 if ss_type == 'simultaneous' else ss_type]} sums of squares."]
        incomplete = self._data.missing_mask is not None
        return lines + ["Each variable is tested on its own observed rows."] * incomplete

    def f_tests(self) -> dict[str, dict[str, Floats]]:
        """Return each term's ``ss``, ``df``, ``ms``, and if it has one ``f`` and ``error_df``."""
        batches, tests = self._batches, {}
        for name in batches[0].table:
            df = _gathered(batches, (batch.table[name].df for batch in batches))
            ms = _gathered(batches, (batch.table[name].value for batch in batches))
            tests[name] = {"ss": ms * df, "df": df, "ms": np.where(df > 0, ms, np.nan)}
            if name != RESIDUALS:
                errors = [
                    b.error(name, ms) for b, ms in zip(batches, self._denominators, strict=True)
                ]
                f = ratio(tests[name]["ms"], _gathered(batches, (error.value for error in errors)))
                tests[name] |= {"f": f, "error_df": _gathered(batches, (e.df for e in errors))}
        return tests

    def error_term(self, name: str, column: int | None = None) -> str:
        """Name the denominator of a term's F, in one variable or in complete data."""
        if column is None:
            return str(self._design.error_terms[name])
        batch = next(batch for batch in self._batches if column in batch.columns)
        weights = batch.error(name, self._denominators[self._batches.index(batch)]).weights
        of_column = weights[np.flatnonzero(batch.columns == column)[0] % len(weights)]
        used = (i for i in np.argsort(-of_column.round(9), kind="stable") if abs(of_column[i]) > 0)
        return str(ErrorTerm({batch.sources[i]: float(of_column[i]) for i in used}, ()))

    def variance_components(self) -> dict[str, Floats]:
        """Return the method-of-moments estimates, truncated at zero."""
        by_batch = [batch.variance_components() for batch in self._batches]
        return {n: _gathered(self._batches, (v[n] for v in by_batch)).clip(0) for n in by_batch[0]}

    def term_variances(self) -> dict[str, Floats]:
        """Return the variance of each fixed effect, and what each variance component adds."""
        design, variances = self._design, self.variance_components()
        for name, term in design.terms.items():
            if term.random:
                sizes = row_squares(design.random_loadings[name])
                variances[name] *= sizes[design.space.cell].mean()
            else:
                variances[name] = design._estimation.variance(name, self._data.coordinates)
            df = _gathered(self._batches, (batch.table[name].df for batch in self._batches))
            variances[name] = np.where(df > 0, variances[name], np.nan)
        return variances

    def estimate(
        self,
        levels: pd.Index,
        weights: Floats,
        differences: Differences | None = None,
        effect_of: str | None = None,
    ) -> Estimates:
        """Estimate each row of contrasts x levels, or their `differences`, for every variable."""
        batches, by_batch, nan_masks = self._batches, [], []
        for batch, strata in zip(batches, self._error_strata, strict=True):
            means, present = batch.design._estimation.by_level(factors_of(levels), effect_of)
            functions = means.combined(weights[:, levels.get_indexer(present)])
            by_batch.append(batch.contrasts(functions.estimator.T, strata, differences))
            # A level that these variables lack is one more direction of their null space.
            null_part = np.hstack([functions.null_part, np.sign(weights[:, ~levels.isin(present)])])
            nan_masks.append(nan_unless_estimable(null_part, differences)[:, None, None])
        nan_mask = _gathered(batches, nan_masks)
        value = _gathered(batches, (value for value, _ in by_batch))
        variance = _gathered(batches, (error.value for _, error in by_batch))
        df = _gathered(batches, (error.df for _, error in by_batch))
        return Estimates(value + nan_mask, np.sqrt(variance) + nan_mask, df + nan_mask)
