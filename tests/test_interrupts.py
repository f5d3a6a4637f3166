import _thread
import subprocess
import sys
import threading

import numpy as np
import pytest

import ascakit as ak
from ascakit import _linalg
from ascakit._interrupts import interruptibly

LONG = 10**12


def test_results_and_errors_come_back():
    assert interruptibly(lambda: 3, LONG) == 3
    with pytest.raises(ZeroDivisionError):
        interruptibly(lambda: 1 / 0, LONG)


def test_an_interrupt_does_not_wait_for_the_work():
    released = threading.Event()

    def work():
        _thread.interrupt_main()
        released.wait(60)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread hears an interrupt")
    with pytest.raises(KeyboardInterrupt):
        interruptibly(work, LONG)
    released.set()


def test_the_inner_products_of_wide_data_can_be_interrupted(monkeypatch):
    def interrupted(work, operations):
        if operations >= 12 * 12 * 500:
            raise KeyboardInterrupt
        return work()

    model = ak.asca(np.random.default_rng(0).normal(size=(12, 500)), "A", {"A": list("ab") * 6})
    monkeypatch.setattr(_linalg, "interruptibly", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ak.permutation_test(model, n_permutations=9, rng=0)


PROGRAM = """
import _thread, time
from ascakit._interrupts import interruptibly

def work():
    time.sleep(0.05)
    _thread.interrupt_main()
    time.sleep({seconds})
    print("finished")

try:
    interruptibly(work, 10**12)
except {caught}:
    pass
"""


@pytest.mark.parametrize(
    ("caught", "seconds", "waits"), [("KeyboardInterrupt", 1, True), ("ValueError", 100, False)]
)
def test_only_a_normal_exit_waits_for_abandoned_work(caught, seconds, waits):
    program = PROGRAM.format(caught=caught, seconds=seconds)
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert ("finished" in run.stdout) == (run.returncode == 0) == waits
