"""Fit, test and decompose tables that are read from disk, and report time and peak memory.

Each job runs in a process of its own, on Linux. The files, of up to 8 GB, are written to a
temporary folder and deleted.
"""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

import ascakit as ak
from timing import hardware, markdown_table

SHAPES = ["200x5000000", "1000000x100"]
HEADER = ["samples x variables", "GB", "held", "scale", "fit, s", "test, s", "SCA, s", "peak, GB"]
CHUNK_ENTRIES = 2_000_000


def write_table(path: Path, n_rows: int, width: int) -> None:
    """Write noise cheaply: one random block again and again, with new signs each time."""
    rng, height = np.random.default_rng(0), max(CHUNK_ENTRIES // width, 1)
    block = rng.normal(size=(height, width))
    with path.open("wb") as file:
        for start in range(0, n_rows, height):
            signs = 2 * rng.integers(2, size=block.shape, dtype=np.int8) - 1
            (block * signs)[: n_rows - start].tofile(file)


def peak_gigabytes() -> float:
    """Return the most resident memory that this process has had, mapped pages included."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024e-9


def timed(call: Callable[[], Any]) -> tuple[Any, str]:
    """Return a result, and the seconds that it took."""
    start = perf_counter()
    return call(), f"{perf_counter() - start:.1f}"


def job(path: Path, shape: tuple[int, int], held: str, scale: str) -> list[str]:
    """Fit a 4 x 3 factorial, test its terms with 999 draws, and decompose one."""
    rows = np.arange(shape[0])
    design = pd.DataFrame({"A": pd.Categorical(rows % 4), "B": pd.Categorical(rows // 4 % 3)})
    if held == "memmap":
        table = np.memmap(path, dtype=float, mode="r", shape=shape)
    else:
        table = np.fromfile(path).reshape(shape)
    scaling = None if scale == "none" else scale
    model, fit = timed(lambda: ak.asca(table, "A * B", design, scale=scaling))
    _, test = timed(lambda: ak.permutation_test(model, n_permutations=999, rng=0))
    _, sca = timed(lambda: model.sca("A"))
    size = [f"{shape[0]:,} x {shape[1]:,}", f"{table.nbytes / 1e9:.1f}"]
    return [*size, held, scale, fit, test, sca, f"{peak_gigabytes():.2f}"]


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES)
    parser.add_argument("--scale", nargs="+", default=["auto"], choices=["none", "auto", "pareto"])
    parser.add_argument("--held", default="memmap", choices=["memmap", "memory"])
    options, rows = parser.parse_args(), []
    for text in options.shapes:
        n_rows, width = map(int, text.split("x"))
        with tempfile.TemporaryDirectory() as folder:
            write_table(path := Path(folder, "table.bin"), n_rows, width)
            for scale in options.scale:
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    done = pool.submit(job, path, (n_rows, width), options.held, scale)
                    rows.append(done.result())
    print(hardware(), markdown_table(HEADER, rows), sep="\n\n")


if __name__ == "__main__":
    main()
