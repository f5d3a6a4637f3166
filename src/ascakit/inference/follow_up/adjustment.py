"""P-values adjusted for the number of tests."""

import numpy as np

from ascakit._checks import check_choice
from ascakit._types import Floats

ADJUSTMENTS = {
    "fdr_bh": "Benjamini and Hochberg's false discovery rate",
    "fdr_by": "Benjamini and Yekutieli's false discovery rate",
    "holm": "Holm's method",
    "bonferroni": "Bonferroni's method",
    None: "no method",
}


def adjusted(p_values: Floats, adjust: str | None) -> Floats:
    """Adjust one family of p-values. NaN stands for no test, and does not count."""
    check_choice("adjust", adjust, ADJUSTMENTS)
    result = np.array(p_values, dtype=float)
    count = int((~np.isnan(result)).sum())
    if adjust is None:
        return result
    if adjust == "bonferroni":
        return np.asarray(np.minimum(count * result, 1))
    order, ranks = np.argsort(result)[:count], np.arange(1, count + 1)
    if adjust == "holm":
        monotone = np.maximum.accumulate(result[order] * ranks[::-1])
    else:
        scale = count * (np.sum(1 / ranks) if adjust == "fdr_by" else 1)
        monotone = np.minimum.accumulate((result[order] * scale / ranks)[::-1])[::-1]
    result[order] = np.minimum(monotone, 1)
    return result
