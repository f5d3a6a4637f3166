"""Sums of tall data's rows under random signs, group by group and a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from ascakit._groups import spans
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.resampling.passes import SignBits

_RUN_ENTRIES, _LEAST_RUN = 1 << 16, 128
_LEAST_SUMS, _DATA_PER_SUM, _MOST_SUMS = 1 << 18, 20, 1 << 23
_LEAST_DRAWS, _MOST_DRAWS, _MOST_STORED_DRAWS = 8, 128, 1024


def draws_per_pass(data: Decomposition, sums_per_draw: int) -> int:
    """Return for how many draws the signs, and this many sums, stay small relative to the data.

    A pass over stored rows must read them, so there the signs may take an eighth of their size.
    """
    n_rows, width = data.shape
    entries = min(max(n_rows * width // _DATA_PER_SUM, _LEAST_SUMS), _MOST_SUMS)
    stored = min(8 * width, _MOST_STORED_DRAWS) if data.rows_are_stored else 0
    return min(max(entries // sums_per_draw, _LEAST_DRAWS), max(stored, _MOST_DRAWS))


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Some rows of a table, sorted into groups, with all else that a pass needs of them.

    Attributes
    ----------
    selection : ndarray
        Their places in the table.
    edges : ndarray
        Where the groups begin and end among them.
    signs : SignBits
    columns : sequence of ndarray
        Anything else that has an entry or a row for each.
    """

    selection: Ints
    edges: Ints
    signs: SignBits
    columns: Sequence[Floats]

    def groups(self, width: int) -> Iterator[tuple[int, list[slice]]]:
        """Yield each group that has rows, cut into runs that stay in the cache at this width."""
        longest = max(_RUN_ENTRIES // width, _LEAST_RUN)
        for group, (start, stop) in enumerate(pairwise(self.edges.tolist())):
            if runs := spans(stop - start, longest):
                yield group, [slice(start + run.start, start + run.stop) for run in runs]

    def summed(
        self, data: Decomposition, work: "Callable[[GroupedRows, Floats], Floats]"
    ) -> Floats:
        """Add up what `work` makes of these rows and the residuals; if stored, of each chunk."""
        if not data.rows_are_stored:
            return work(self, data.residuals)
        place = np.full(data.shape[0], -1)
        place[self.selection] = np.arange(len(self.selection))

        def task(chunk: slice) -> Callable[[Floats], Floats]:
            places = np.sort(place[chunk][place[chunk] >= 0])
            selection, edges = self.selection[places] - chunk.start, places.searchsorted(self.edges)
            columns = [column[places] for column in self.columns]
            return partial(work, GroupedRows(selection, edges, self.signs.take(places), columns))

        return data.over_rows(task, np.add)
