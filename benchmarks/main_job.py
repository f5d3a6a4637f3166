"""Time the main job: fit a 4 x 3 factorial with interaction, and permute each term 999 times.

Prints a Markdown table of ascakit, a bare NumPy baseline and the peers that are installed:
R's vegan, and process-improve (pip install ".[benchmark]"). The default test and the peers are
timed in two rounds, and their ratio is given only if it repeats within 30%.
"""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

import ascakit as ak
import peers
from baseline import factorial_p_values
from timing import Timing, hardware, markdown_table, three_digits, time_median, versions

N_PERMUTATIONS, ROUNDS, MOST_SPREAD = 999, 2, 1.3
DEFAULT, BASELINE = "**ascakit, default test**", "Bare NumPy"
OTHER_METHODS = ["unconstrained", "constrained", "residual", "marginalized"]

PEERS = {
    "vegan": (peers.vegan_version, peers.time_vegan),
    "process-improve": (peers.process_improve_version, peers.time_process_improve),
}
# For each shape (samples x variables), the permutations that each peer really runs: some seconds'
# worth, so that what is multiplied stands clear of the timer's noise.
PEER_DRAWS = {
    "48x200": {"vegan": 999, "process-improve": 999},
    "120x5000": {"vegan": 999, "process-improve": 250},
    "600x20000": {"vegan": 999, "process-improve": 8},
    "6000x50": {"vegan": 15, "process-improve": 999},
}
# How many times as fast as the faster peer the default test should be.
TARGETS = {"48x200": 30, "120x5000": 30, "600x20000": 120, "6000x50": 500}
LEGEND = (
    "`*` marks a time that is extrapolated from fewer permutations. A figure is `unsteady`, and "
    "not to be published, if its two rounds differ by over 30%."
)


def run_ascakit(Y: np.ndarray, design: pd.DataFrame, method: str) -> pd.DataFrame:
    """Do the job through the public calls."""
    model = ak.asca(Y, "A * B", design)
    test = ak.permutation_test(
        model, method=method, n_permutations=N_PERMUTATIONS, rng=0, progress=False
    )
    return test.table


def repeats(values: Sequence[float]) -> bool:
    """Tell whether the rounds agree."""
    return max(values) <= MOST_SPREAD * min(values)


def summary(values: Sequence[float], mark: str = "") -> str:
    """Give the geometric mean of the rounds if they agree, and else each of them."""
    if repeats(values):
        return three_digits(np.exp(np.log(values).mean())) + mark
    return f"unsteady: {' and '.join(three_digits(value) + mark for value in values)}"


def seconds(rounds: Sequence[Timing]) -> str:
    """Summarise a tool's times."""
    return summary([timing.seconds for timing in rounds], "*" * rounds[0].extrapolated)


def column(shape: str, methods: Sequence[str], peer_names: Sequence[str]) -> dict[str, str]:
    """Time every tool on the same balanced data of one shape."""
    n, p = map(int, shape.split("x"))
    rng = np.random.default_rng(0)
    a, b = np.divmod(np.arange(n) % 12, 3)
    Y = rng.standard_normal((n, p)) + 0.3 * rng.standard_normal((4, p))[a]
    design = pd.DataFrame({"A": [f"a{level}" for level in a], "B": [f"b{level}" for level in b]})

    tools = {DEFAULT: partial(time_median, partial(run_ascakit, Y, design, "auto"))}
    for name in peer_names:
        draws = {"drawn": PEER_DRAWS[shape][name], "wanted": N_PERMUTATIONS}
        tools[name] = partial(PEERS[name][1], Y, design, **draws)
    rounds = [{name: timer() for name, timer in tools.items()} for _ in range(ROUNDS)]
    cells = {name: seconds([timings[name] for timings in rounds]) for name in tools}
    if peer_names:
        ratios = [min(t[name].seconds for name in peer_names) / t[DEFAULT].seconds for t in rounds]
        met = np.exp(np.log(ratios).mean()) >= TARGETS[shape]
        verdict = (", met" if met else ", **missed**") * repeats(ratios)
        cells["Times as fast as the faster peer"] = summary(ratios)
        cells["Target"] = f"{TARGETS[shape]}{verdict}"
    cells[BASELINE] = str(time_median(partial(factorial_p_values, Y, a, b, N_PERMUTATIONS, rng)))
    for method in methods:
        cells[f"`{method}`"] = str(time_median(partial(run_ascakit, Y, design, method), budget=0.5))
    return cells


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "methods",
        nargs="*",
        default=OTHER_METHODS,
        help=f"further methods of permutation_test (default: {' '.join(OTHER_METHODS)})",
    )
    parser.add_argument("--shapes", nargs="+", choices=list(PEER_DRAWS), default=list(PEER_DRAWS))
    parser.add_argument(
        "--skip-peers", nargs="*", choices=list(PEERS), help="skip these peers, or all of them"
    )
    arguments = parser.parse_args()
    skipped = PEERS if arguments.skip_peers == [] else arguments.skip_peers or []
    arguments.peers = [name for name in PEERS if name not in skipped]
    return arguments


def main() -> None:
    """Run the benchmark and print its report."""
    arguments = parse_arguments()
    peer_versions = {name: PEERS[name][0]() for name in arguments.peers}
    installed = [name for name, version in peer_versions.items() if version]
    columns = []
    for shape in arguments.shapes:
        print(f"Timing {shape}", file=sys.stderr)
        columns.append(column(shape, arguments.methods, installed))

    shapes = (" x ".join(f"{int(n):,}" for n in shape.split("x")) for shape in arguments.shapes)
    rows = [[name, *(cells[name] for cells in columns)] for name in columns[0]]
    print(markdown_table(["Samples x variables", *shapes], rows), LEGEND, sep="\n\n", end="\n\n")
    print(f"- Hardware: {hardware()}")
    print(f"- Software: {versions('ascakit', 'numpy', 'scipy', 'pandas')}")
    for name, version in peer_versions.items():
        print(f"- Peer: {version or f'{name} is not installed, and was not timed'}")


if __name__ == "__main__":
    main()
