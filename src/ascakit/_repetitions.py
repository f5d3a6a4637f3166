"""Independent repetitions, in this thread or on an executor, with their results in order."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import closing
from dataclasses import dataclass
from math import ceil
from time import perf_counter
from typing import Any, TypeVar
from uuid import uuid4

from ascakit._progress import Progress, ProgressOption

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# A chunk that has started cannot be cancelled, so this is about how long it outlives Ctrl-C.
_CHUNK_SECONDS = 0.25
_SPARE_CHUNKS = 8


def repeated(
    function: Callable[[Item], Outcome],
    items: Sequence[Item],
    label: str,
    progress: ProgressOption,
    executor: Executor | None,
) -> Generator[Outcome, None, None]:
    """Yield ``function(item)`` for each item. Closing the generator cancels pending work.

    The function must pickle, and an outcome must depend on its item alone: a chunk may run
    anywhere, in any order, and again if its worker is lost.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor= takes a concurrent.futures executor, not {type(executor).__name__}. Pass "
            "one such as ProcessPoolExecutor(4), or for a Dask client, client.get_executor()."
        )
    outcomes = (
        (function(x) for x in items) if executor is None else _submit(function, items, executor)
    )
    with closing(outcomes), Progress(len(items), label, progress) as bar:
        for outcome in outcomes:
            bar.advance()
            yield outcome


@dataclass(frozen=True, eq=False)
class _Chunk:
    """Some items and the work to do on them, which is all that a worker is sent."""

    function: Callable[[Any], Any]
    items: Sequence[Any]

    def __dask_tokenize__(self) -> str:
        # Dask would hash the whole model to name each task, and take a new call's tasks for
        # those that an interrupted call has cancelled.
        return uuid4().hex


def _timed(chunk: _Chunk) -> tuple[list[Any], float]:
    start = perf_counter()
    return list(map(chunk.function, chunk.items)), max(perf_counter() - start, 1e-9)


def _submit(
    function: Callable[[Item], Outcome], items: Sequence[Item], executor: Executor
) -> Generator[Outcome, None, None]:
    """Submit chunks only a little ahead of need, as each may hold a copy of the model."""
    pending: deque[Future[tuple[list[Outcome], float]]] = deque()
    n_sent, size, max_pending, busy_seconds, start = 0, 1, _SPARE_CHUNKS, 0.0, perf_counter()
    try:
        while n_sent < len(items) or pending:
            while n_sent < len(items) and len(pending) < max_pending:
                chunk = _Chunk(function, items[n_sent : n_sent + size])
                pending.append(executor.submit(_timed, chunk))
                n_sent += size
            while not pending[0].done():  # on Windows, Ctrl-C cannot end a wait with no timeout
                wait([pending[0]], _CHUNK_SECONDS)
            outcomes, seconds = pending.popleft().result()
            busy_seconds += seconds
            # An executor does not say how many workers it has, but their busy time does.
            max_pending = _SPARE_CHUNKS + int(2 * busy_seconds / (perf_counter() - start))
            size = ceil(min(len(outcomes) * _CHUNK_SECONDS / seconds, len(items) / max_pending))
            yield from outcomes
    finally:
        for future in pending:
            future.cancel()
