"""False positives of the default test where a few samples carry it, and of a permutation test."""

import argparse
from collections.abc import Callable

import numpy as np

import ascakit as ak
from timing import markdown_table

OTHERS = 30
WIDTHS = (1, 5, 100)
Change = Callable[[np.ndarray, np.random.Generator], np.ndarray]
CHANGES: dict[str, Change] = {
    "the same": lambda noise, _: noise,
    "twice as large": lambda noise, _: 2 * noise,
    "plus one direction": lambda noise, rng: noise + rng.standard_normal((len(noise), 1)),
}


def levels(size: int, change: Change, width: int, runs: int) -> str:
    """Return the percentages of rejections at 5% by `auto` and by `marginalized`."""
    design = ak.Design("A", {"A": ["small"] * size + ["large"] * OTHERS})
    rng, rejected = np.random.default_rng(0), np.zeros(2)
    for _ in range(runs):
        values = rng.standard_normal((len(design), width))
        values[:size] = change(values[:size], rng)
        model = ak.asca(values, design)
        for i, method in enumerate(("auto", "marginalized")):
            test = ak.permutation_test(model, method=method, n_permutations=199, rng=rng)
            rejected[i] += test.p_values["A"] <= 0.05
    return "{:.1f} ({:.0f})".format(*(100 * rejected / runs))


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    rows = [
        [name, str(size), *(levels(size, change, width, runs) for width in WIDTHS)]
        for name, change in CHANGES.items()
        for size in (3, 5, 9)
    ]
    print(markdown_table(["Its noise", "Its size", *(f"{w} variables" for w in WIDTHS)], rows))


if __name__ == "__main__":
    main()
