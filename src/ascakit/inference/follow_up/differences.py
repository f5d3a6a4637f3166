"""The differences of all pairs of levels, without a pairs x levels matrix of contrasts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ascakit._groups import first_rows
from ascakit._structured import Matrix, Structured, dense
from ascakit._types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Differences:
    """Each level minus each later one of its family. `family` holds their sorted codes."""

    family: Ints

    @cached_property
    def _families(self) -> list[Ints]:
        return np.split(np.arange(len(self.family)), first_rows(self.family)[1:])

    @cached_property
    def ends(self) -> Ints:
        """The first and the second level of each pair, as two rows."""
        return np.hstack([rows[np.array(np.triu_indices(len(rows), 1))] for rows in self._families])

    def of(self, by_level: Matrix | Ints) -> Floats:
        """Subtract along the first axis, which has a place for each level."""
        first, second = self.ends
        values = by_level.toarray() if isinstance(by_level, Structured) else by_level
        return np.asarray(values[first] - values[second])

    def squares(self, columns: Matrix) -> Floats:
        """Return matrices x pairs: the squared distances between the columns of each matrix."""
        from scipy.spatial.distance import pdist

        stack = dense(columns).reshape(-1, *columns.shape[-2:])
        return np.array(
            [
                np.concatenate([pdist(matrix.T[rows], "sqeuclidean") for rows in self._families])
                for matrix in stack
            ]
        )
