"""Time the fit and default test against bare NumPy, on designs other than the main job's.

Both test the fixed terms with 999 draws. Bare NumPy knows no random terms and no gaps, so there it
does a smaller job. The last columns give ascakit with all terms, and its peak memory.
"""

import argparse
import tracemalloc
from functools import partial

import numpy as np

import ascakit as ak
from baseline import p_values
from studies import INPUTS, Study
from timing import hardware, markdown_table, time_median, versions

DRAWS = 999
FACTOR, ALLOWANCE = 1.5, 0.01
CASES = {
    "wide": (1, 10),
    "tall": (10, 100),
    "additive": (1, 10),
    "four factors": (1, 10),
    "levels": (1, 10),
    "covariates": (10, 100),
    "subjects": (1, 10, 100),
    "complete subjects": (10, 100),
    "missing": (1, 10),
}


def job(study: Study, terms: list[str] | None = None) -> None:
    """Fit the model, and make the default test."""
    ak.permutation_test(study.fit(ak.asca), n_permutations=DRAWS, terms=terms, rng=0)


def peak(study: Study) -> float:
    """Return the job's peak memory, in sizes of the data."""
    tracemalloc.start()
    try:
        job(study)
        return tracemalloc.get_traced_memory()[1] / study.responses.nbytes
    finally:
        tracemalloc.stop()


def row(name: str, size: int) -> list[str]:
    """Measure one study."""
    study = INPUTS[name](size)
    design = ak.Design(study.formula, study.design)
    fixed = [term.name for term in design.terms.values() if not term.random]
    codings, values = [design.matrix(t).to_numpy() for t in fixed], np.nan_to_num(study.responses)
    ours = time_median(partial(job, study, fixed))
    bare = time_median(partial(p_values, values, codings, DRAWS, np.random.default_rng(0)))
    met = ours.seconds <= FACTOR * bare.seconds + ALLOWANCE
    whole = ours if len(fixed) == len(design.terms) else time_median(partial(job, study))
    shape = "{:,} x {:,}".format(*values.shape)
    return [
        name,
        shape,
        str(ours),
        str(bare),
        "met" if met else "MISSED",
        str(whole),
        f"{peak(study):.1f}",
    ]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=list(CASES), default=list(CASES))
    rows = [row(name, size) for name in parser.parse_args().inputs for size in CASES[name]]
    header = ["input", "shape", "ascakit, s", "bare NumPy, s", "target", "all terms, s", "peak"]
    print(markdown_table(header, rows))
    print(f"\n- Hardware: {hardware()}")
    print(f"- Software: {versions('ascakit', 'numpy', 'scipy', 'pandas')}")


if __name__ == "__main__":
    main()
