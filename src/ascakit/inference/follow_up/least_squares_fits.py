"""Each variable's own least-squares fit, held in batches so that no loop runs over variables.

Arrays have the axes patterns x ... x variables. Complete variables share one pattern of observed
rows, and their bases lack the first axis; a variable with gaps has its own pattern.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ascakit._groups import spans
from ascakit._linalg import column_squares, extension, flipped
from ascakit._structured import Matrix, Structured, dense
from ascakit._tolerances import NEGLIGIBLE, RANK_TOLERANCE, ROUNDING
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design
from ascakit.design.design import SS_TYPES
from ascakit.design.ems import ErrorTerm, matching_weights
from ascakit.design.estimability import is_estimable
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.decomposition import Decomposition, InMemory
from ascakit.factorize.missing.lost_levels import lost_rows
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.weighted_least_squares import WeightedLeastSquares
from ascakit.inference.follow_up.contrasts import Estimates, blanks, ratio
from ascakit.inference.follow_up.differences import Differences

_BATCH_ENTRIES = 1 << 20


@dataclass(frozen=True, eq=False)
class _MeanSquare:
    """A mean square, and the coefficient of each random term's variance, then the residuals'."""

    value: Floats
    df: Floats
    expected: Floats


@dataclass(frozen=True, eq=False)
class Error:
    """A sum of mean squares with Satterthwaite's df; NaN where there is none, or it is negative."""

    value: Floats
    df: Floats
    weights: Floats


def estimate(wanted: Floats, squares: list[_MeanSquare]) -> Floats:
    """Estimate a sum of multiples of the variances. The estimate may be negative."""
    return np.asarray(_weighted(_weights(wanted, squares, True), squares).sum(axis=1))


def _weights(wanted: Floats, squares: list[_MeanSquare], used: Bools | bool) -> Floats:
    """Weigh mean squares so that their sum expects these multiples of the used variances."""
    offered = np.stack([square.expected for square in squares], axis=-1) * np.outer(used, used)
    return matching_weights(offered, wanted * used)


def _weighted(weights: Floats, squares: list[_MeanSquare]) -> Floats:
    return np.asarray(weights[..., None] * np.stack([square.value for square in squares], axis=1))


def combination(wanted: Floats, squares: list[_MeanSquare], used: Bools | bool = True) -> Error:
    """Add up mean squares to an error that expects these multiples of the used variances.

    `wanted` is patterns x variances, after any leading axes.
    """
    weights = _weights(wanted, squares, used)
    parts, df = _weighted(weights, squares), np.stack([square.df for square in squares], axis=1)
    total, taken = parts.sum(axis=-2), (weights != 0)[..., None]
    total[total < 0] = np.nan
    own_df = np.where(taken, df, np.inf).min(axis=-2)
    if (combined := taken.sum(axis=-2) > 1).any():
        shares = parts / np.where(total > 0, total, np.nan)[..., None, :]
        satterthwaite = 1 / (shares**2 / np.maximum(df, 1)).sum(axis=-2)
        own_df = np.where(combined & (total > 0), satterthwaite, own_df)
    return Error(total, np.where(np.isnan(total), np.nan, own_df), weights)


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
    axes, lengths : ndarray or None
        With gaps: orthogonal directions in the design's coordinates, as rows, and the length
        that each keeps on the observed rows.
    residual_df : ndarray
    """

    design: Design
    columns: Ints
    coordinates: Floats
    residual_ss: Floats
    residual_df: Floats
    axes: Floats | None = None
    lengths: Floats | None = None

    @cached_property
    def _rounding(self) -> Floats:
        return np.asarray(ROUNDING**2 * (_squares(self.coordinates) + self.residual_ss))

    def _observed(self, columns: Matrix) -> Matrix:
        """Restate columns of the design's coordinates on the observed rows."""
        if self.axes is None or self.lengths is None:
            return columns
        return self.lengths * (self.axes @ columns)

    def _estimators(
        self, contrasts: Matrix, squares: Callable[[Matrix], Floats] = _squares
    ) -> tuple[Matrix, Bools]:
        """Return the weights that estimate contrasts, given as columns, and whether any do."""
        if self.axes is None or self.lengths is None:
            return contrasts, np.ones((1, 1), dtype=bool)
        turned, seen = self.axes @ contrasts, self.lengths > 0
        estimable = is_estimable(squares(turned * ~seen), squares(contrasts))
        return turned / np.where(seen, self.lengths, np.inf), estimable

    def _hypothesis(self, name: str, adjusted_for: tuple[str, ...]) -> Matrix:
        space = self.design.space
        if {*adjusted_for} == {*space.adjusted_for[name]}:
            basis = space.hypotheses[name]
        else:
            basis = extension(space.span(adjusted_for), space.spans[name])
        if self.lengths is None:
            return basis
        if len(adjusted_for) == len(space.spans) - 1 and self.lengths.all():
            return np.asarray(np.linalg.qr(dense(self._estimators(basis)[0]))[0])
        before = _padded_bases(dense(self._observed(space.span(adjusted_for))))
        own = dense(self._observed(basis))
        return _padded_bases(own - before @ (before.swapaxes(1, 2) @ own))

    @cached_property
    def _spreads(self) -> list[Matrix]:
        loadings = self.design.random_loadings.values()
        return [self._observed(self.design.space.coordinates(part)) for part in loadings]

    def _variances(self, weights: Matrix, squares: Callable[[Matrix], Floats] = _squares) -> Floats:
        """Return what each source adds to the variance along each column of weights."""
        parts = [squares(flipped(spread) @ weights) for spread in self._spreads]
        of_residuals = squares(weights)
        for part, spread in zip(parts, self._spreads, strict=True):
            size = _squares(spread).sum(axis=1, keepdims=True) * of_residuals
            part[part < NEGLIGIBLE**2 * size] = 0
        return np.stack([*parts, of_residuals], axis=-1)

    def _mean_square(self, ss: Floats, df: Floats, expected: Floats) -> _MeanSquare:
        divisor = np.maximum(df, 1)
        return _MeanSquare(np.where(ss > self._rounding, ss, 0) / divisor, df, expected / divisor)

    def _after(self, name: str, adjusted_for: Iterable[str]) -> _MeanSquare:
        basis = self._hypothesis(name, tuple(adjusted_for))
        expected = self._variances(basis).sum(axis=1)
        ss = _squares(flipped(basis) @ self.coordinates)
        return self._mean_square(ss, expected[:, -1:].round(), expected)

    @cached_property
    def sources(self) -> list[str]:
        """The names of the variances."""
        return [*self.design.random_loadings, RESIDUALS]

    @cached_property
    def table(self) -> dict[str, _MeanSquare]:
        """The mean squares of the terms, by the design's type of SS, and of the residuals."""
        terms = self.design.space.adjusted_for.items()
        expected = self.residual_df * np.eye(len(self.sources))[-1]
        residuals = self._mean_square(self.residual_ss, self.residual_df, expected)
        return {name: self._after(name, before) for name, before in terms} | {RESIDUALS: residuals}

    @cached_property
    def _strata(self) -> list[_MeanSquare]:
        """A mean square for each source that no fixed effect reaches, whatever the type of SS."""
        terms = self.design.terms
        random = [
            self._after(name, (t for t in terms if t != name and name not in terms[t].contains))
            for name in self.sources[:-1]
        ]
        return [*random, self.table[RESIDUALS]]

    def error(self, name: str) -> Error:
        """Return the denominator of a term's F."""
        others = np.array([source != name for source in self.sources])
        offered = [self.table[source] for source in self.sources]
        return combination(self.table[name].expected, offered, others)

    def variance_components(self) -> dict[str, Floats]:
        """Equate mean squares to their expectations. Estimates may be negative."""
        wanted = np.eye(len(self.sources))[:, None] + 0 * self.residual_df
        return {
            name: estimate(unit, self._strata)
            for name, unit in zip(self.sources, wanted, strict=True)
        }

    def contrasts(
        self, contrasts: Matrix, differences: Differences | None = None
    ) -> tuple[Floats, Error]:
        """Estimate each column's function of the coordinates, or the `differences` of these.

        The estimates and their variances have the axes contrasts x patterns x variables.
        """
        squares = _squares if differences is None else differences.squares
        weights, estimable = self._estimators(contrasts, squares)
        estimates = (flipped(weights) @ self.coordinates).swapaxes(0, 1)
        if differences is not None:
            estimates = differences.of(estimates)
        variances = self._variances(weights, squares).swapaxes(0, 1)
        estimates[estimates**2 <= self._rounding * variances[..., -1:]] = 0
        known = estimable.T[..., None]
        return np.where(known, estimates, np.nan), combination(variances * known, self._strata)


def _complete(design: Design, columns: Ints, coordinates: Floats, residual_ss: Floats) -> _Batch:
    df = np.full((1, 1), float(design.space.residual_df))
    return _Batch(design, columns, coordinates[None], residual_ss[None] * (df > 0), df)


def _with_missing(design: Design, values: Floats, seen: Bools, columns: Ints) -> Iterator[_Batch]:
    if seen.all():
        split = InMemory.of(values, design.space)
        yield _complete(design, columns, split.coordinates, split.residual_column_squares)
        return
    basis = dense(design.space.row_basis)
    for part in spans(len(columns), max(_BATCH_ENTRIES // basis.size, 1)):
        fit = WeightedLeastSquares(basis, seen.T[part].astype(float))
        (axes, lengths), (coordinates, residuals) = fit.root, fit.regress(values.T[part, None])
        coordinates, ss = (
            lengths * (axes @ coordinates.swapaxes(1, 2)),
            _squares(residuals.swapaxes(1, 2)),
        )
        df = fit.weights.sum(axis=1, keepdims=True) - np.count_nonzero(lengths, axis=1)
        yield _Batch(design, columns[part], coordinates, ss * (df > 0), df, axes, lengths)


def _by_lost_levels(design: Design, seen: Bools) -> Iterator[tuple[Design, Ints, Ints]]:
    """Group variables by the levels of random terms that they lack, and code each group anew.

    Otherwise one unmeasured subject would make the mean of its whole group unknown. With very
    many levels, coding each variable's own rows is cheaper than a dense basis for each.
    """
    kept = seen.copy() if isinstance(design.space.basis, Structured) else np.ones_like(seen)
    for name in design.random_loadings:
        kept &= ~lost_rows(design, ~seen, name)
    keys = np.unique(np.packbits(kept, axis=0), axis=1, return_inverse=True)[1].ravel()
    for key in range(keys.max() + 1):
        members = np.flatnonzero(keys == key)
        rows = np.flatnonzero(kept[:, members[0]])
        try:
            yield design._observed_in(rows) if len(rows) < len(design) else design, rows, members
        except ValueError:  # too little is left for the formula: test what can still be estimated
            yield design, np.arange(len(design)), members


def _batches(design: Design, data: Decomposition, chosen: Ints | None = None) -> list[_Batch]:
    """Fit each variable, or the chosen ones, on its own observed rows."""
    part = slice(None) if chosen is None else chosen
    coordinates, residuals = data.coordinates[:, part], data.residuals[:, part]
    columns, ss = np.arange(coordinates.shape[1]), column_squares(residuals)
    if (
        data.missing_mask is None
        or not (incomplete := data.missing_mask[:, part].any(axis=0)).any()
    ):
        return [_complete(design, columns, coordinates, ss)]
    fits = [_complete(design, columns[~incomplete], coordinates[:, ~incomplete], ss[~incomplete])]
    values = data.rows(coordinates[:, incomplete]) + residuals[:, incomplete]
    seen, columns = ~data.missing_mask[:, part][:, incomplete], columns[incomplete]
    for coded, rows, members in _by_lost_levels(design, seen):
        cells = np.ix_(rows, members)
        fits += _with_missing(coded, values[cells], seen[cells], columns[members])
    return [batch for batch in fits if len(batch.columns)]


def _gathered(fits: list[_Batch], parts: Iterable[Floats]) -> Floats:
    """Put each batch's numbers in the order of the variables, keeping any leading axes."""
    by_batch = []
    for batch, part in zip(fits, parts, strict=True):
        leading = np.shape(part)[:-2]
        full = np.broadcast_to(part, leading + batch.residual_ss.shape)
        by_batch.append(full.reshape(*leading, len(batch.columns)))
    order = np.argsort(np.concatenate([batch.columns for batch in fits]))
    return np.concatenate(by_batch, axis=-1, dtype=float)[..., order]


class LeastSquaresFits:
    """F-tests and contrasts whose errors follow from the expected mean squares."""

    def __init__(self, model: ASCAModel, columns: Ints | None = None) -> None:
        self._design = model.design
        self._batches = _batches(model.design, model.decomposition, columns)

    @property
    def description(self) -> list[str]:
        """Sentences that say how the tests are made."""
        ss_type = self._design.ss_type
        lines = [f"{SS_TYPES[3 if ss_type == 'simultaneous' else ss_type]} sums of squares."]
        incomplete = any(batch.lengths is not None for batch in self._batches)
        return lines + ["Each variable is tested on its own observed rows."] * incomplete

    def f_tests(self) -> dict[str, dict[str, Floats]]:
        """Return each term's ``ss``, ``df``, ``ms``, and if it has one ``f`` and ``error_df``."""
        batches, tests = self._batches, {}
        for name in batches[0].table:
            df = _gathered(batches, (batch.table[name].df for batch in batches))
            ms = _gathered(batches, (batch.table[name].value for batch in batches))
            tests[name] = {"ss": ms * df, "df": df, "ms": np.where(df > 0, ms, np.nan)}
            if name != RESIDUALS:
                errors = [batch.error(name) for batch in batches]
                f = ratio(tests[name]["ms"], _gathered(batches, (error.value for error in errors)))
                tests[name] |= {"f": f, "error_df": _gathered(batches, (e.df for e in errors))}
        return tests

    def error_term(self, name: str, column: int | None = None) -> str:
        """Name the denominator of a term's F, in one variable or in complete data."""
        if column is None:
            return str(self._design.error_terms[name])
        batch = next(batch for batch in self._batches if column in batch.columns)
        weights = batch.error(name).weights
        own = weights[np.flatnonzero(batch.columns == column)[0] % len(weights)]
        used = (i for i in np.argsort(-own.round(9), kind="stable") if abs(own[i]) > 0)
        return str(ErrorTerm({batch.sources[i]: float(own[i]) for i in used}, ()))

    def variance_components(self) -> dict[str, Floats]:
        """Return moment estimates, of which negative ones are zero."""
        parts = [batch.variance_components() for batch in self._batches]
        return {n: _gathered(self._batches, (part[n] for part in parts)).clip(0) for n in parts[0]}

    def estimate(
        self, levels: pd.Index, weights: Floats, differences: Differences | None = None
    ) -> Estimates:
        """Estimate each row of contrasts x levels, or their `differences`, for every variable."""
        batches, found, marks = self._batches, [], []
        for batch in batches:
            means, present = batch.design.mean_map(levels.names)  # type: ignore[arg-type]
            own = means.combined(weights[:, levels.get_indexer(present)])
            found.append(batch.contrasts(own.estimator.T, differences))
            # A level that these variables lack is one more direction of their null space.
            null_part = np.hstack([own.null_part, np.sign(weights[:, ~levels.isin(present)])])
            marks.append(blanks(null_part, differences)[:, None, None])
        blank = _gathered(batches, marks)
        value = _gathered(batches, (value for value, _ in found))
        variance = _gathered(batches, (error.value for _, error in found))
        df = _gathered(batches, (error.df for _, error in found))
        return Estimates(value + blank, np.sqrt(variance) + blank, df + blank)
