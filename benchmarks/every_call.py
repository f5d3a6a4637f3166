"""Time every public call on several inputs, and again on ten times as much data.

Prints a Markdown table of CPU seconds, and fails if `public_calls.py` lacks a public name. It is a
search for gaps, so each call runs once, on one thread, and resampling calls make few draws. The
last column names the function in which the largest size spent most time. It needs a Unix.
"""

import argparse
import gc
import re
import signal
import sys
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import chain
from types import FrameType
from typing import Any

import matplotlib.pyplot as plt
from threadpoolctl import threadpool_limits

from public_calls import CALLS, INPUTS, uncovered
from studies import Study
from timing import hardware, three_digits, versions

LATE_IMPORTS = [
    "scipy.signal",
    "scipy.stats",
    "scipy.sparse.linalg",
    "sklearn.preprocessing",
    "jinja2",
]
SAMPLING_SECONDS = 0.01


class OverCapError(BaseException):
    """A call used up its time. No ``except Exception`` on the way up can swallow it."""


def innermost_function(frame: FrameType | None) -> str:
    """Name the function of ascakit that is running, or that called the shared helper that is."""
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if re.match(r"ascakit\.[^_]", module) and not frame.f_code.co_name.startswith("<"):
            return f"{module.rpartition('.')[2]}.{frame.f_code.co_name}"
        frame = frame.f_back
    return "outside ascakit"


@contextmanager
def sampled(cap: float, seconds_in: Counter[str]) -> Iterator[None]:
    """Add up where the block spends its CPU time, and interrupt it at the cap."""
    start = last = time.process_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        now = time.process_time()
        seconds_in[innermost_function(frame)] += now - last
        if (last := now) - start > cap:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise OverCapError

    # A timer of CPU time would make the CPU clock tick coarsely.
    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, SAMPLING_SECONDS, SAMPLING_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def argument(name: str | None, study: Study, cap: float) -> Any:
    """Return the result of a call, making it if need be, or the study for None."""
    if name is None:
        return study
    if name not in study.results:
        study.results[name] = None
        given = argument(CALLS[name].after, study, cap)
        with sampled(cap, Counter()):
            study.results[name] = CALLS[name].run(given)
    if study.results[name] is None:
        raise LookupError(name)
    return study.results[name]


def cpu_seconds(job: Callable[[], None]) -> float:
    """Return the CPU time of one call."""
    start = time.process_time()
    job()
    return time.process_time() - start


def peak_megabytes(job: Callable[[], None]) -> float:
    """Return the most memory that a job held, LAPACK's workspaces aside."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


MEASURES = {"time": cpu_seconds, "memory": peak_megabytes}
NEEDED_LATER = {call.after for call in CALLS.values()}


def cell(
    name: str, study: Study, options: argparse.Namespace, seconds_in: Counter[str]
) -> float | str:
    """Measure one call on one study, or say why there is no figure."""
    call = CALLS[name]
    cap = options.cap * call.patience
    try:
        given = argument(call.after, study, options.cap)
    except (LookupError, OverCapError):
        return "no input"

    def job() -> None:
        study.results[name] = None
        seconds_in.clear()
        with sampled(cap, seconds_in):
            result = call.run(given)
        if name in NEEDED_LATER:
            study.results[name] = result

    try:
        return MEASURES[options.measure](job)
    except OverCapError:
        return f"over {cap:g} s"
    except (ValueError, ArithmeticError) as error:
        return f"{type(error).__name__}: {str(error)[:40]}"


def row(name: str, studies: list[Study], options: argparse.Namespace) -> list[str]:
    """Measure a call at rising sizes, as long as it gives a figure."""
    cells, seconds_in = list[float | str](), Counter[str]()
    for study in studies:
        failed = bool(cells) and isinstance(cells[-1], str)
        cells.append("" if failed else cell(name, study, options, seconds_in))
    complete = all(isinstance(c, float) and c > 0 for c in cells) and len(cells) > 1
    top = [f"{f} {s / seconds_in.total():.0%}" for f, s in seconds_in.most_common(1)]
    return [
        *(c if isinstance(c, str) else three_digits(c) for c in cells),
        f"{cells[-1] / cells[0]:.1f}" if complete else "",
        top[0] if seconds_in.total() > 10 * SAMPLING_SECONDS else "",
    ]


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    """Yield a row for each chosen call on each of its chosen inputs."""
    for label in options.inputs:
        studies = [INPUTS[label](size) for size in options.sizes]
        for name, call in CALLS.items():
            if label in call.inputs and re.fullmatch(options.calls, name):
                yield [label, name, *row(name, studies, options)]


def main() -> None:
    """Run the sweep and print its table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", default=".*", help="a regular expression for the whole name")
    parser.add_argument("--inputs", nargs="+", choices=list(INPUTS), default=list(INPUTS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--cap", type=float, default=1.5, help="CPU seconds for one call")
    parser.add_argument("--measure", choices=list(MEASURES), default="time")
    options = parser.parse_args()
    if names := uncovered():
        sys.exit(f"public_calls.py has no call of {', '.join(names)}.")
    plt.switch_backend("agg")
    unit = "MB" if options.measure == "memory" else "s"
    sizes = (f"{unit} at size {size}" for size in options.sizes)
    header = ["input", "call", *sizes, "growth", "most time in"]
    with threadpool_limits(1):
        for module in LATE_IMPORTS:
            import_module(module)
        gc.freeze()  # or a full collection would add to whichever call it met
        for cells in chain([header, ["---"] * len(header)], rows(options)):
            print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\n- Hardware: {hardware()}")
    print(f"- Software: {versions('ascakit', 'numpy', 'scipy', 'pandas', 'matplotlib')}")


if __name__ == "__main__":
    main()
