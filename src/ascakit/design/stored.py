"""Tables that stay where they are, on disk or on a cluster, and are read a chunk at a time."""

import mmap
import sys
from collections.abc import Callable
from functools import cached_property, partial, reduce
from operator import call
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ascakit._checks import InputError
from ascakit._groups import spans
from ascakit._types import Floats

T = TypeVar("T")
Task: TypeAlias = Callable[[slice], Callable[[Floats], T]]
"""Given a chunk's slice, returns the work to do on its values. That work must be picklable."""

CHUNK_ENTRIES = 1 << 21
MOST_CHUNK_ROWS = 1 << 13
MOST_COPIED_ENTRIES = 1_000_000
MOST_LOADED_ENTRIES = 125_000_000
_LEAST_CHUNK_COLUMNS_PER_ROW = 2
# Touching one byte can map megabytes, so pages are released after this many scattered runs.
_RUNS_PER_RELEASE = 64


def check_loadable(shape: tuple[int, int], what: str = "This") -> None:
    """Refuse to bring a large stored table, or a result as large, into memory."""
    if (entries := shape[0] * shape[1]) > MOST_LOADED_ENTRIES:
        raise InputError(
            f"{what} needs a whole table of {shape[0]:,} x {shape[1]:,} in memory "
            f"({8e-9 * entries:,.1f} GB), and a memmap or Dask array is loaded only up to "
            f"{8e-9 * MOST_LOADED_ENTRIES:,.1f} GB. asca, its table, model.sca and the default "
            "permutation_test work in chunks. For anything else, pass fewer variables or samples, "
            "or if the memory is there, numpy.array of a memmap or the compute() of a Dask array."
        )


def _dense(chunk: Any) -> Floats:
    chunk = chunk.toarray() if hasattr(chunk, "toarray") else chunk
    return np.asarray(np.ma.filled(chunk.astype(float, copy=False), np.nan))


def _with_checksum(work: Callable[[Floats], T], start: int, chunk: Any) -> tuple[T, int]:
    values = _dense(chunk)
    odd = 2 * np.arange(start, start + len(values), dtype=np.uint64) + np.uint64(1)
    # Without the shift, two changed signs would cancel in the top bit.
    sums = values.view(np.uint64).sum(axis=1)
    sums = (sums ^ (sums >> np.uint64(32))) + np.signbit(values).sum(axis=1, dtype=np.uint64)
    return work(values), int(sums @ odd)


def _merged(merge: Callable[[T, T], T], a: tuple[T, int], b: tuple[T, int]) -> tuple[T, int]:
    return merge(a[0], b[0]), a[1] + b[1]


class StoredTable:
    """A reference to a table. Wide ones are cut into columns, and tall ones into rows."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = n_rows, width = int(shape[0]), int(shape[1])
        self.wide = width >= n_rows
        if self.wide:
            self.step = max(CHUNK_ENTRIES // n_rows, _LEAST_CHUNK_COLUMNS_PER_ROW * n_rows)
        else:
            self.step = min(max(CHUNK_ENTRIES // width, 1), MOST_CHUNK_ROWS)
        self.spans = spans(max(self.shape), self.step)
        self._checksum: int | None = None

    def reduce(self, task: Task[T], merge: Callable[[T, T], T]) -> T:
        """Work on each chunk, which must not be changed, and merge the results in order."""
        result: T
        result, checksum = self._reduce(
            lambda span: partial(_with_checksum, task(span), span.start), partial(_merged, merge)
        )
        if self._checksum not in (None, checksum):
            raise InputError(
                "The responses have changed since the model was fitted. A memmap or Dask array is "
                "referenced and not copied: restore its values, or fit the model again."
            )
        self._checksum = checksum
        return result

    def _reduce(self, task: Task[T], merge: Callable[[T, T], T]) -> T:
        raise NotImplementedError

    def part(self, rows: slice, columns: slice = slice(None)) -> Floats:
        """Read a small rectangle, without a pass over the table."""
        raise NotImplementedError

    def load(self, what: str = "This") -> Floats:
        """Read the whole table, unless it is too large. `what` names the need, for the error."""
        check_loadable(self.shape, what)
        return self.read_all()

    def read_all(self) -> Floats:
        """Read the whole table, whatever its size."""
        chunks = self.reduce(lambda _: _listed, list.__add__)
        return np.concatenate(chunks, axis=int(self.wide))


def _listed(values: Floats) -> list[Floats]:
    return [values]


def _mapping_owner(array: Any) -> Any:
    """Find the memmap that was opened on a file. A copy keeps the type, but has no file."""
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    return array if isinstance(array, np.memmap) else None


class _Mapped(StoredTable):
    """A NumPy memmap, or a view of one. It is pickled as its place in the file."""

    def __init__(self, array: Any) -> None:
        super().__init__(array.shape)
        self.array, owner = array, _mapping_owner(array)
        offset = owner.offset + array.ctypes.data - owner.ctypes.data
        named = owner.filename is not None and owner.mode != "c"
        self._place = (owner.filename, array.dtype, offset, array.strides) if named else None

    def __getstate__(self) -> dict[str, Any]:
        return {key: item for key, item in vars(self).items() if key != "array" or not self._place}

    @cached_property
    def array(self) -> Any:
        assert self._place is not None
        path, dtype, offset, strides = self._place
        return np.ndarray(self.shape, dtype, np.memmap(path, mode="r"), offset, strides)

    def part(self, rows: slice, columns: slice = slice(None)) -> Floats:
        view, owner = self.array[rows, columns], None
        # Releasing the pages of a copy-on-write map would undo the user's edits.
        if sys.platform != "win32" and (memmap := _mapping_owner(view)) is not None:
            owner = None if memmap.mode == "c" else memmap
        by_columns = abs(view.strides[0]) < abs(view.strides[1])
        source = view.T if by_columns else view
        values = np.empty(source.shape)
        scattered = source.shape[1] < self.shape[0 if by_columns else 1]
        for runs in spans(len(source), _RUNS_PER_RELEASE if scattered else len(source)):
            values[runs] = source[runs]
            if owner is not None:
                owner.base.madvise(mmap.MADV_DONTNEED)
        return values.T if by_columns else values

    def _reduce(self, task: Task[T], merge: Callable[[T, T], T]) -> T:
        read_chunk = partial(self.part, slice(None)) if self.wide else self.part
        return reduce(merge, (task(span)(read_chunk(span)) for span in self.spans))


class _Chunked(StoredTable):
    """A Dask array. Its current scheduler does the work, and repeats what a lost worker held."""

    def __init__(self, array: Any) -> None:
        if np.isnan(array.shape).any():
            raise InputError(
                "The Dask array's shape is unknown. Call responses.compute_chunk_sizes() first."
            )
        super().__init__(array.shape)
        self.array = array.copy()  # only the graph, so that later assignments do not reach it
        # Sparse chunks are made dense one at a time. Only compressed formats can be rechunked.
        if hasattr(array._meta, "tocsr"):
            from scipy.sparse import csr_matrix

            self.array = array.map_blocks(csr_matrix, meta=csr_matrix(array._meta))

    def _reduce(self, task: Task[T], merge: Callable[[T, T], T]) -> T:
        delayed = sys.modules["dask"].delayed
        chunk_shape = (-1, self.step) if self.wide else (self.step, -1)
        chunks = self.array.rechunk(chunk_shape).to_delayed().ravel()
        results = [
            delayed(call)(task(span), chunk) for span, chunk in zip(self.spans, chunks, strict=True)
        ]
        # A fixed tree gives the same sums for any number of workers.
        while len(results) > 1:
            pairs = (results[pair] for pair in spans(len(results), 2))
            results = [delayed(call)(merge, *pair) if len(pair) > 1 else pair[0] for pair in pairs]
        result: T = results[0].compute()
        return result

    def part(self, rows: slice, columns: slice = slice(None)) -> Floats:
        return _dense(self.array[rows, columns].compute()).copy()


def stored(table: Any) -> StoredTable | None:
    """Refer to a memmap or a Dask array of numbers. Anything else gives None."""
    dask_arrays = sys.modules.get("dask.array")
    chunked = dask_arrays is not None and isinstance(table, dask_arrays.Array)
    if not (chunked or (isinstance(table, np.memmap) and _mapping_owner(table) is not None)):
        return None
    if table.ndim != 2 or table.dtype.kind not in "fiub" or 0 in table.shape:
        return None
    return _Chunked(table) if chunked else _Mapped(table)
