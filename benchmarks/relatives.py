"""Speed and false positives of PERMANOVA, ANOSIM, the dispersion test and (r)MANOVA.

Run ``python benchmarks/relatives.py speed``, or ``levels [runs] [word in a row's name]``.
Speed needs scikit-bio, and R with vegan.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from scipy.stats import f_oneway

import ascakit as ak
from peers import time_vegan, vegan_version
from result_tables import write_table
from timing import Timing, hardware, markdown_table, three_digits, time_median, versions

TIMED = {"n_permutations": 999, "rng": 0}
Race = tuple[str, Timing, str, Timing]


def cells(sizes: list[int], n_b: int = 2) -> pd.DataFrame:
    """Return a design with these cell sizes, and `n_b` levels of B in each level of A."""
    a, b = np.divmod(np.repeat(np.arange(len(sizes)), sizes), n_b)
    return pd.DataFrame({"A": [f"a{i}" for i in a], "B": [f"b{i}" for i in b]})


def subjects(*, dropout: bool) -> pd.DataFrame:
    """Return 6 + 10 subjects at three times, of whom some in the first group may leave early."""
    subject, time = np.divmod(np.arange(48), 3)
    table = pd.DataFrame({"A": np.where(subject < 6, "a0", "a1"), "B": [f"b{t}" for t in time]})
    return table.assign(S=subject).drop(index=[2, 4, 5, 8, 20] if dropout else [])


def against_scikit_bio(rng: np.random.Generator) -> Iterator[Race]:
    """Time one factor on the same distance matrix."""
    from skbio.stats import distance

    matrix = distance.DistanceMatrix(pdist(rng.poisson(2, (500, 100)), "braycurtis"))
    for sizes in ([250] * 2, [125] * 4, [80, 120, 140, 160], [50] * 10, [20] * 25):
        labels = rng.permutation(cells(sizes, 1)["A"].to_numpy())
        groups = f"{len(sizes)} {'unequal ' if np.ptp(sizes) else ''}groups"
        for name in ("permanova", "anosim") if sizes == [125] * 4 else ("permanova",):
            ours = time_median(partial(getattr(ak, name), matrix, "A", {"A": labels}, **TIMED))
            theirs = time_median(partial(getattr(distance, name), matrix, labels, permutations=999))
            yield f"{name}, 500 samples, {groups}", ours, "scikit-bio", theirs


def races() -> Iterator[Race]:
    """Time each job beside the one that it is compared with."""
    rng = np.random.default_rng(0)
    Y, table = rng.normal(size=(500, 100)), cells([25] * 20, 5).sample(frac=1, random_state=0)
    ours = time_median(lambda: ak.permanova(pdist(Y), "A * B", table, "precomputed", **TIMED))
    theirs = time_vegan(Y, table, drawn=99, wanted=999)
    yield "permanova, 500 samples, 4 x 5 with interaction", ours, "vegan's adonis2", theirs
    yield from against_scikit_bio(rng)
    fit = partial(ak.asca, rng.normal(size=(60, 5000)), "A * B", cells([10] * 6))
    ours = time_median(lambda: ak.manova(fit(), "auto", **TIMED).table)
    theirs = time_median(lambda: ak.permutation_test(fit(), **TIMED).table)
    yield "rMANOVA, 60 x 5,000, 3 x 2 with interaction", ours, "ASCA and its test", theirs


def speed() -> None:
    """Print the table of timings."""
    print(hardware(), versions("ascakit", "numpy", "scikit-bio"), vegan_version(), sep="\n")
    rows = [
        [job, str(ours), peer, str(theirs), three_digits(theirs.seconds / ours.seconds)]
        for job, ours, peer, theirs in races()
    ]
    print(markdown_table(["999 permutations", "Seconds", "Beside", "Its seconds", "Ratio"], rows))


# The formula, the design, and how many times noisier the first level of A is.
SCENARIOS = {
    "3 per cell": ("A * B", cells([3] * 4), 1),
    "3 to 7 per cell": ("A * B", cells([3, 4, 6, 7]), 1),
    "small cells 1.15 times noisier": ("A * B", cells([3, 4, 6, 7]), 1.15),
    "small cells 1.6 times noisier": ("A * B", cells([3, 4, 6, 7]), 1.6),
    "subjects": ("A * B + (1|S)", subjects(dropout=False), 1),
    "subjects with dropout": ("A * B + (1|S)", subjects(dropout=True), 1),
}
GROUPS = {"5, 5, 5": [5] * 3, "4, 8, 16": [4, 8, 16], "20, 20": [20] * 2}


def null_data(
    table: pd.DataFrame, width: int, noisier: float, rng: np.random.Generator
) -> np.ndarray:
    """Return correlated normal noise, with a large effect of B and any effect of the subjects."""
    n_rows = len(table)
    noise = rng.normal(size=(n_rows, width)) + 0.3 * rng.normal(size=(n_rows, 1))
    noise *= np.where(table[["A"]] == "a0", noisier, 1)
    if "S" in table:
        noise += rng.normal(size=(16, width))[table["S"]]
    return noise + 10 * rng.normal(size=(3, width))[pd.factorize(table["B"])[0]]


def factorial_tests(design: ak.Design, noisier: float, rng: np.random.Generator) -> dict:
    """Return functions that test A and A:B in a new data set."""
    options = {"terms": ["A", "A:B"], "n_permutations": 199, "rng": rng}
    draw = partial(null_data, design.table, noisier=noisier, rng=rng)

    def manova(width: int, shrinkage: float | str = 0, **more: str) -> pd.Series:
        return ak.manova(ak.asca(draw(width), design), shrinkage, **more, **options).table.p_value

    def permanova() -> pd.Series:
        counts = rng.poisson(np.exp(1 + 0.1 * draw(100)))
        return pd.Series(ak.permanova(counts, design, None, "braycurtis", **options).p_values)

    return {
        "MANOVA, 3 variables": partial(manova, 3),
        "MANOVA by Roy's root": partial(manova, 3, statistic="roy"),
        "rMANOVA, 30 variables": partial(manova, 30, "auto"),
        "rMANOVA, 1,000 variables": partial(manova, 1000, "auto"),
        "PERMANOVA": permanova,
    }


def group_tests(table: pd.DataFrame, width: int, rng: np.random.Generator) -> dict[str, float]:
    """Test counts that do not differ between the groups."""
    inputs = rng.poisson(5 * rng.lognormal(0, 0.5, (len(table), width))), "A", table, "braycurtis"
    options = {"n_permutations": 199, "rng": rng}
    spread = ak.dispersion(*inputs, **options)
    pairs = ak.pairwise(ak.permanova(*inputs, **options), "A", **options).table
    return {
        "ANOSIM": ak.anosim(*inputs, **options).p_value,
        "One pair of PERMANOVA": pairs["p_value"][0],
        "dispersion": spread.p_value,
        "Plain ANOVA": f_oneway(*(g for _, g in spread.distances.groupby(table["A"])))[1],
    }


def rejections(test: Callable[[], object], runs: int) -> pd.Series:
    """Return the percent of data sets with p <= 0.05, for each p-value of a test."""
    return 100 * (pd.DataFrame([test() for _ in range(runs)]) <= 0.05).mean()


def levels(runs: int = 400, word: str = "") -> None:
    """Write the false positives, in percent."""
    factorial, groups = [], []
    for scenario, (formula, table, noisier) in SCENARIOS.items():
        if word in scenario:
            tests = factorial_tests(ak.Design(formula, table), noisier, np.random.default_rng(0))
            rates = {name: rejections(test, runs) for name, test in tests.items()}
            texts = {name: "{:.1f}, {:.1f}".format(*pair) for name, pair in rates.items()}
            factorial.append({"Design": scenario, **texts, "Runs": runs})
    for sizes, width in ((sizes, width) for sizes in GROUPS for width in (5, 200)):
        if word in (name := f"{sizes}; {width} variables"):
            test = partial(group_tests, cells(GROUPS[sizes], 1), width, np.random.default_rng(0))
            groups.append({"Group sizes": name, **rejections(test, runs), "Runs": runs})
    for name, rows in {"relatives_factorial": factorial, "relatives_groups": groups}.items():
        if rows:
            write_table(name, rows, partial=bool(word))


if __name__ == "__main__":
    if sys.argv[1:2] == ["levels"]:
        levels(*map(int, sys.argv[2:3]), *sys.argv[3:4])
    else:
        speed()
