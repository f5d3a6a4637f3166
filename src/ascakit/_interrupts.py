"""Letting Ctrl-C through while one long call of compiled code runs."""

import atexit
import sys
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import TypeVar

Outcome = TypeVar("Outcome")

_QUICK_OPERATIONS = 200_000_000
_POLL_SECONDS = 0.1


def interruptibly(work: Callable[[], Outcome], operations: int) -> Outcome:
    """Run work of about this many operations; if that is long, in a thread that is waited for.

    After an interrupt the thread runs on, and its result is dropped. A program that catches the
    interrupt waits for the thread when it exits.
    """
    if operations < _QUICK_OPERATIONS:
        return work()
    future: Future[Outcome] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    thread = Thread(target=run, daemon=True)
    thread.start()
    try:
        while not future.done():
            wait([future], _POLL_SECONDS)
    except KeyboardInterrupt:
        atexit.register(_let_finish, thread)
        raise
    return future.result()


def _let_finish(thread: Thread) -> None:
    """Keep a normal exit from freeing the BLAS's memory under the thread, which would crash."""
    # After an uncaught interrupt Python ends by the signal itself, and frees nothing.
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        thread.join()
