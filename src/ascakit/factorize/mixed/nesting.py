"""The random terms that are eliminated level by level, joined as one.

Terms that lie within the levels of one grouping, such as the subjects' intercepts, slopes and
periods, make Z'Z block-diagonal. Together they are one term of that grouping, whose covariance is
block-diagonal too. Its cost is linear in the levels.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ascakit._groups import combine, constant_within
from ascakit._types import Floats, Ints
from ascakit.factorize.mixed.layout import Term

# An operation in a stack of small matrices costs about as much as this many in one large matrix.
_STACK_COST = 10


class _Nested(NamedTuple):
    """A term's levels that have samples, with each one's outer level and position within that."""

    levels: Ints
    outer: Ints
    position: Ints

    @classmethod
    def of(cls, term: Term, outer_codes: Ints) -> Self:
        levels, first = np.unique(term.codes, return_index=True)
        order = np.argsort(outer_codes[first], kind="stable")
        outer = outer_codes[first[order]]
        return cls(levels[order], outer, np.arange(len(outer)) - outer.searchsorted(outer))


class JointTerm:
    """Some terms, as one term of the grouping `outer`.

    Attributes
    ----------
    places : dict
        For each term's index, positions x width: where its effects lie among an outer level's.
        An outer level with fewer inner ones than others has columns of zeros for the rest.
    width : int
        The number of effects in each outer level.
    """

    def __init__(self, terms: Sequence[Term], indices: Sequence[int], outer: Term) -> None:
        self._terms, self._outer = terms, outer
        self._nested = {index: _Nested.of(terms[index], outer.codes) for index in indices}
        self.places: dict[int, Ints] = {}
        self.width = 0
        for index, nested in self._nested.items():
            count = (int(nested.position.max()) + 1) * terms[index].width
            self.places[index] = self.width + np.arange(count).reshape(-1, terms[index].width)
            self.width += count

    @classmethod
    def cheapest(cls, terms: Sequence[Term], n_fixed: int) -> Self:
        """Choose the largest term alone, or a grouping with all the terms that lie within it."""
        largest = int(np.argmax([term.n_levels * term.width for term in terms]))
        choices = [cls(terms, [largest], terms[largest])]
        groupings = [combine([term.codes], len(term.codes)) for term in terms]
        for outer in terms:
            within = [i for i, inner in enumerate(groupings) if constant_within(outer.codes, inner)]
            if len(within) > 1:
                choices.append(cls(terms, within, outer))
        return min(choices, key=lambda choice: choice._operations(n_fixed))

    def _operations(self, n_fixed: int) -> int:
        others = (term for index, term in enumerate(self._terms) if index not in self.places)
        m, q = n_fixed + sum(term.n_levels * term.width for term in others), self.width
        return self._outer.n_levels * (_STACK_COST * q**3 + q * m**2) + m**3

    def as_term(self) -> Term:
        """Return the outer levels, with the columns of all the terms."""
        outer, columns = self._outer, np.zeros((len(self._outer.codes), self.width))
        for index, nested in self._nested.items():
            term = self._terms[index]
            position = np.zeros(term.n_levels, np.intp)
            position[nested.levels] = nested.position
            np.put_along_axis(columns, self.places[index][position[term.codes]], term.columns, 1)
        return Term(outer.codes, columns, np.eye(self.width), outer.n_levels)

    def root(self, roots: list[Floats]) -> Floats:
        """Return the block-diagonal root, given each term's as width x width x variables."""
        root = np.zeros((self.width, self.width, roots[0].shape[-1]))
        for index, places in self.places.items():
            root[places[:, :, None], places[:, None]] = roots[index]
        return root

    def diagonal_sums(self, matrix: Floats) -> dict[int, Floats]:
        """Add up each term's diagonal blocks of a matrix of the shape of `root`."""
        return {i: matrix[p[:, :, None], p[:, None]].sum(axis=0) for i, p in self.places.items()}

    def split(self, effects: Floats) -> dict[int, Floats]:
        """Return each term's effects, given the joint ones, as width x levels x variables."""
        by_term = {}
        for index, (levels, outer, position) in self._nested.items():
            term = self._terms[index]
            by_term[index] = np.zeros((term.width, term.n_levels, effects.shape[-1]))
            by_term[index][:, levels] = effects[self.places[index][position].T, outer]
        return by_term
