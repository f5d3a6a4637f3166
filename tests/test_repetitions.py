"""The mapping behind executor=, on plain functions."""

import signal
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import pytest

from ascakit import _repetitions
from ascakit._repetitions import repeated


class Stalled(Executor):
    """Runs the first chunks at once, and never starts the rest."""

    def __init__(self, n_run):
        self.n_run, self.futures = n_run, []

    def submit(self, function, *arguments):
        self.futures.append(future := Future())
        if len(self.futures) <= self.n_run:
            try:
                future.set_result(function(*arguments))
            except ZeroDivisionError as error:
                future.set_exception(error)
        return future

    def cancelled_the_rest(self):
        rest = self.futures[self.n_run :]
        return bool(rest) and all(future.cancelled() for future in rest)


@pytest.mark.parametrize("count", [0, 1, 7, 9, 1000])
def test_each_item_is_done_once(count):
    with ThreadPoolExecutor(3) as pool:
        assert list(repeated(str, range(count), "", False, pool)) == list(map(str, range(count)))


def test_order_holds_when_the_first_item_ends_last():
    overtaken = threading.Event()

    def work(number):
        if number == 0:
            assert overtaken.wait(60)
        elif number == 3:
            overtaken.set()
        return number

    with ThreadPoolExecutor(2) as pool:
        assert list(repeated(work, range(4), "", False, pool)) == [0, 1, 2, 3]


@pytest.mark.parametrize(("seconds", "size"), [(1 / 64, 16), (4, 1)])
def test_chunks_are_sized_by_their_time(monkeypatch, seconds, size):
    clock, sizes, timed = [0.0], [], _repetitions._timed
    monkeypatch.setattr(_repetitions, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(_repetitions, "_timed", lambda c: sizes.append(len(c.items)) or timed(c))

    def work(item):
        clock[0] += seconds
        return item

    assert list(repeated(work, range(1000), "", False, Stalled(1000))) == [*range(1000)]
    assert max(sizes) == size
    assert len(sizes) < 1000 / size + 10


def test_an_error_is_raised_and_cancels_the_rest():
    executor = Stalled(2)
    with pytest.raises(ZeroDivisionError):
        list(repeated(lambda x: 1 / (x - 1), range(100), "", False, executor))
    assert executor.cancelled_the_rest()


def test_an_error_in_the_callers_loop_cancels_the_rest():
    executor = Stalled(1)

    def caller():
        for number in repeated(abs, range(100), "", False, executor):
            raise LookupError(number)

    with pytest.raises(LookupError):
        caller()
    assert executor.cancelled_the_rest()


def test_ctrl_c_ends_the_wait_and_cancels_the_rest(monkeypatch):
    executor, wait = Stalled(1), _repetitions.wait
    timer = threading.Timer(0.01, signal.raise_signal, [signal.SIGINT])

    def interrupted_wait(*arguments):
        if timer.ident is None:
            timer.start()
        return wait(*arguments)

    monkeypatch.setattr(_repetitions, "wait", interrupted_wait)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(repeated(abs, range(10**6), "", False, executor))
    finally:
        timer.join()
        signal.signal(signal.SIGINT, before)
    assert executor.cancelled_the_rest()
    assert len(executor.futures) < 20


def test_progress_counts_items(capsys):
    list(repeated(abs, range(30), "Draws", True, Stalled(30)))
    shown = capsys.readouterr().err
    assert "Draws" in shown
    assert "/30" in shown


def test_a_number_of_workers_is_refused():
    with pytest.raises(TypeError, match=r"not int.*ProcessPoolExecutor\(4\)"):
        list(repeated(abs, range(3), "", False, 4))
