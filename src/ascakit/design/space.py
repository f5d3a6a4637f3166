"""The model as a vector space, in which each term's sum of squares is a subspace.

Samples with the same design row share a *cell*, so bases have a row for each cell and not for
each sample. Subspaces are given in *coordinates*: multiples of the model's orthonormal basis.

A term with many levels, such as the subjects, is *absorbed*: its indicators are orthogonal already,
so only what the other terms do within its levels is factorised. Several such terms, such as the
subjects and their slopes, are factorised subject by subject, as `_block_svd.py` does.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import cast

import numpy as np

from ascakit._block_svd import has_small_blocks
from ascakit._linalg import complement, extension, orthonormal, row_squares, squared_norm
from ascakit._structured import (
    Matrix,
    dense,
    one_in_each_row,
    recompressed,
    side_by_side,
    structure_pays,
)
from ascakit._types import Floats, Ints
from ascakit.design.level_coding import LevelCoding
from ascakit.design.subspaces import MANY_TERMS, Subspaces, column_span


class Space:
    """The span of the intercept and the terms' codings.

    Parameters
    ----------
    cell : ndarray
        The cell of each row.
    codings : mapping
        Each term's cells x columns coding.
    adjusted_for : mapping
        For each term, the terms that its sum of squares is adjusted for.
    intercept : bool
        Whether the model has a constant, which is then the first column of the basis.
    constant : ndarray, optional
        The intercept's column in a whitened model, where it is the roots of the weights.

    Attributes
    ----------
    basis : ndarray
        Cells x rank. With its rows repeated for the samples, it is orthonormal.
    spans : dict
        For each term, the orthonormal coordinates of its coding.
    hypotheses : dict
        For each term, the orthonormal coordinates H of what it adds to those it is adjusted for.
        Data with the coordinates C have the sum of squares ``‖H'C‖²``.
    """

    def __init__(
        self,
        cell: Ints,
        codings: Mapping[str, Matrix],
        adjusted_for: Mapping[str, Iterable[str]],
        *,
        intercept: bool = True,
        constant: Floats | float = 1.0,
    ) -> None:
        self.cell = cell
        self.intercept = intercept
        self.counts = np.bincount(cell)
        self.codings = dict(codings)
        self.adjusted_for = {name: tuple(others) for name, others in adjusted_for.items()}
        self._weights = weights = np.sqrt(self.counts)[:, None]
        blocked = self._block_diagonal()
        absorbed = None if len(blocked) > 1 else self._absorbable()
        self._level = None if absorbed is None else cast("LevelCoding", codings[absorbed]).level
        self._blocked = blocked if absorbed is None else []
        term_bases = {n: self._span_for(n, weights * codings[n]) for n in codings if n != absorbed}
        basis = self._leading_basis(constant)
        ranks = []
        for columns in term_bases.values():
            basis = side_by_side(basis, extension(basis, columns))
            ranks.append(basis.shape[1])
        self._leading_ranks = ranks if absorbed is None else []
        self.basis: Matrix = basis / weights
        self.spans = {
            name: self.span_of(name, coding)
            if name == absorbed
            else recompressed(basis.T @ term_bases[name])
            for name, coding in codings.items()
        }
        self.subspaces = Subspaces(np.eye(self.rank, int(intercept)), self.spans)
        self.hypotheses = {
            name: extension(self.span(others), self.spans[name])
            for name, others in self.adjusted_for.items()
        }

    def _block_diagonal(self) -> list[str]:
        """Name the terms of many columns that involve a few rows at a time, widest first."""
        codings, names = self.codings, list[str]()
        for name in sorted(codings, key=lambda name: -codings[name].shape[1]):
            together = [codings[other] for other in (*names, name)]
            if has_small_blocks(codings[name]) and has_small_blocks(*together):
                names.append(name)
        widths = [sum(codings[name].shape[1] for name in some) for some in (names, codings)]
        return names if structure_pays(widths[0], widths[1] - widths[0]) else []

    def _span_for(self, name: str, columns: Matrix) -> Matrix:
        return column_span(columns) if name in self._blocked else orthonormal(columns)

    def _absorbable(self) -> str | None:
        """Name the term whose levels far outnumber all other columns, if there is one."""
        widths = {name: coding.shape[1] for name, coding in self.codings.items()}
        if not (widths and self.intercept):
            return None
        widest = max(reversed(widths), key=lambda name: widths[name])
        many = structure_pays(widths[widest], sum(widths.values()) - widths[widest])
        return widest if many and isinstance(self.codings[widest], LevelCoding) else None

    def _leading_basis(self, intercept: Floats | float) -> Matrix:
        """Return the constant and any absorbed levels, in cells that are weighted by size."""
        if self._level is None:
            column = self._weights * intercept
            return np.asarray(column[:, : int(self.intercept)] / np.sqrt(squared_norm(column)))
        roots = np.sqrt(np.bincount(self._level, self.counts))
        levels = one_in_each_row(self._weights[:, 0] / roots[self._level], self._level, len(roots))
        constant = roots[:, None] / np.sqrt(self.n_rows)
        return levels @ side_by_side(constant, complement(constant))

    def span_of(self, name: str, coding: Matrix) -> Matrix:
        """Return orthonormal coordinates of a term's coding, which must lie within the model."""
        if not self.absorbs(coding):
            return self._span_for(name, self.coordinates(coding))
        assert isinstance(coding, LevelCoding)
        sizes = np.bincount(coding.level, self.counts)[:, None]
        ruled_out = orthonormal(self.coordinates((dense(coding.constraints) / sizes)[coding.level]))
        within = np.eye(self.rank, self.rank - len(sizes), -len(sizes))
        return complement(np.hstack([ruled_out, within]))

    def absorbs(self, coding: Matrix) -> bool:
        """Tell whether a coding is one of the absorbed levels."""
        return (
            isinstance(coding, LevelCoding)
            and self._level is not None
            and np.array_equal(coding.level, self._level)
        )

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.cell)

    @property
    def rank(self) -> int:
        """The model's degrees of freedom, with the intercept."""
        return int(self.basis.shape[1])

    @property
    def residual_df(self) -> int:
        """The residual degrees of freedom."""
        return self.n_rows - self.rank

    @cached_property
    def row_basis(self) -> Matrix:
        """The orthonormal basis, rows x rank."""
        return self.basis[self.cell]

    def rows(self, chunk: slice) -> Matrix:
        """Return a chunk of `row_basis`, all of which can be as large as tall data."""
        cells = self.cell[chunk]
        return self.row_basis if len(cells) == self.n_rows else self.basis[cells]

    @cached_property
    def leverages(self) -> Floats:
        """The leverage (diagonal of the hat matrix) of a row in each cell."""
        return row_squares(self.basis)

    def span(self, terms: Iterable[str]) -> Matrix:
        """Return orthonormal coordinates of the intercept and some terms."""
        names = list(terms)
        count = len(names)
        # The basis was built term by term, so the first terms span its first columns.
        if MANY_TERMS <= count <= len(self._leading_ranks) and names == [*self.spans][:count]:
            return np.eye(self.rank, self._leading_ranks[count - 1])
        return self.subspaces.span(names)

    def coordinates(self, columns: Matrix) -> Matrix:
        """Return the coordinates ``basis' diag(counts) columns`` of columns with a row a cell."""
        return self.basis.T @ (self.counts[:, None] * columns)
