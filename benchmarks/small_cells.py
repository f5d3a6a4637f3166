"""Time the default test of one term, with its default draws, in designs that are rotated."""

from functools import partial

import numpy as np

import ascakit as ak
from small_study_scenarios import (
    IMPUTED,
    SCALED,
    crossed,
    groups,
    missing,
    noisier,
    normal,
    subjects,
)
from timing import hardware, markdown_table, time_median

CASES = [
    (groups(3, 3), 5000, {}),
    (groups(*[2] * 25), 1000, {}),
    (crossed(4, 4, 3), 5000, SCALED),
    (subjects(5, 5, 5, "A:B"), 500, {}),
    (crossed(4, 8, 2, "A:B"), 1000, {}),
    (groups(3, 997), 1200, {}),
    (groups(3, 997), 1200, IMPUTED),
    (groups(*[2] * 500), 1200, {}),
    (groups(*[4] * 250), 1200, SCALED),
    (crossed(2, 3, [1, 4, 5, 5, 5, 980], "A:B"), 1200, {}),
    (subjects(6, 6, 80, "A:B", 1), 300, {}),
    (groups(3, 100_000), 20, {}),
]


def main() -> None:
    """Print the table."""
    rows = []
    for layout, width, options in CASES:
        draw = missing(normal(width)) if options is IMPUTED else noisier(normal(width))
        model = ak.asca(draw(layout.table, np.random.default_rng(0)), layout.design, **options)
        timing = time_median(partial(ak.permutation_test, model, terms=layout.term, progress=False))
        also = ", scaled" * (options is SCALED) + ", missing values" * (options is IMPUTED)
        rows.append([layout.name + also, f"{len(layout.table):,} x {width:,}", str(timing)])
    print(
        markdown_table(["Design", "Samples x variables", "Seconds"], rows), hardware(), sep="\n\n"
    )


if __name__ == "__main__":
    main()
