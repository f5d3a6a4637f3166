"""The span of any choice of a model's terms, without a factorisation for each choice.

Every term's sum of squares needs the span of nearly all other terms. Let S hold all columns, with
pseudo-inverse S⁺ and null space N. What is orthogonal to the columns that are kept is ``S⁺' c``,
for every c that is zero at those columns and orthogonal to N. So one factorisation of S serves all
terms, and each choice costs only as much as it leaves out.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from ascakit._block_svd import has_small_blocks
from ascakit._linalg import column_squares, complement, joined, orthonormal
from ascakit._structured import Matrix, Structured, dense, exceeds, side_by_side, structure_pays
from ascakit._tolerances import NEGLIGIBLE, RANK_TOLERANCE
from ascakit._types import Floats

MANY_TERMS = 16
# Nearly collinear terms are left to `joined`, so that one rule decides their rank.
_LARGEST_DUAL = 1e4


def column_span(columns: Matrix) -> Matrix:
    """Do as `orthonormal` does, and keep the structure of a matrix whose blocks are small."""
    if not has_small_blocks(columns):
        return orthonormal(columns)
    lengths = np.sqrt(column_squares(columns))
    return joined([columns / np.where(lengths > 0, lengths, 1)])


class Subspaces:
    """Orthonormal coordinates of the intercept, which may have no column, and of each term."""

    def __init__(self, intercept: Floats, terms: Mapping[str, Matrix]) -> None:
        self.intercept, self.terms = intercept, dict(terms)
        self._bases = [intercept, *terms.values()]
        self._widths = [basis.shape[1] for basis in self._bases]

    @cached_property
    def _duals(self) -> tuple[Floats, Floats] | None:
        """The transposed pseudo-inverse and the null space of all columns, if they are of use."""
        if any(isinstance(basis, Structured) for basis in self._bases):
            return None
        size = len(self.intercept)
        Q, R = np.linalg.qr(np.hstack([*map(dense, self._bases)]).T, mode="complete")
        if len(R) < size or _LARGEST_DUAL * np.abs(R.diagonal()).min() < 1:
            return None
        duals = np.linalg.solve(R[:size], Q[:, :size].T)
        return None if exceeds(duals, _LARGEST_DUAL) else (duals, Q[:, size:].copy())

    def span(self, names: Iterable[str], *, intercept: bool = True) -> Matrix:
        """Return an orthonormal basis of what some terms span, with the intercept or without."""
        chosen = dict.fromkeys(names)
        if len(chosen) >= MANY_TERMS:
            left_out = [not intercept, *(name not in chosen for name in self.terms)]
            omitted = np.flatnonzero(np.repeat(left_out, self._widths))
            if structure_pays(len(self.intercept), len(omitted)) and self._duals is not None:
                duals, null = self._duals
                axes, singular, _ = np.linalg.svd(null[omitted])
                free = axes[:, int((singular > RANK_TOLERANCE).sum()) :]
                return complement(orthonormal(duals[:, omitted] @ free))
        return joined([self.intercept] * intercept + [self.terms[name] for name in chosen])


def are_orthogonal(bases: list[Matrix]) -> bool:
    """Tell whether each basis is orthogonal to every other. Halving needs few products."""
    if len(bases) < 2:
        return True
    first, second = bases[: len(bases) // 2], bases[len(bases) // 2 :]
    overlap = side_by_side(*first).T @ side_by_side(*second)
    return not exceeds(overlap, NEGLIGIBLE) and are_orthogonal(first) and are_orthogonal(second)
