"""With the subjects absorbed, each follow-up gives the numbers of the dense model."""

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import _structured


def fit(missing_mask=False):
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(160 * 6), 6)
    table = pd.DataFrame({"S": subject, "A": subject % 2, "B": visit // 2, "name": subject})
    table = table.assign(site=subject % 7, run=rng.integers(200, size=len(table))).astype(str)
    values = rng.normal(size=(len(table), 4)) + rng.normal(size=(160, 4))[subject]
    values += 0.3 * np.outer(visit // 2, [1, 0, -1, 0]) + 0.5 * (subject % 2)[:, None]
    values[3] += 12
    if missing_mask:
        values[rng.random(values.shape) < 0.05] = np.nan
    attended = visit < rng.choice([2, 4, 6, 6], 160)[subject]
    return ak.asca(values[attended], "A * B + (1|S)", table[attended], missing="impute")


def numbers(table):
    return table.select_dtypes("number").astype(float)


CALLS = {
    "anova": lambda: ak.anova(fit()).p_value,
    "anova with missing values": lambda: ak.anova(fit(missing_mask=True)).p_value,
    "means with missing values": lambda: ak.mean_intervals(fit(missing_mask=True), "A:B", 0),
    "pairs": lambda: numbers(ak.pairwise(fit(), "B", "A", n_permutations=99, rng=0).table),
    "component": lambda: numbers(
        ak.pairwise(fit(), "B", method="lsd", component=2, n_permutations=99, rng=0).table
    ),
    "diagnose": lambda: ak.diagnose(fit()).table["p_value"],
    "limits": lambda: [fit().sca(term, 1).limits() for term in ("A + B", "S")],
    "jackknife": lambda: ak.jackknife(fit(), "A", folds=2).scores_low,
    "scores": lambda: ak.cross_validated_scores(fit(), "A", folds=2).augmented_scores,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_absorbed_subjects_change_no_result(call, monkeypatch):
    absorbed = call()
    assert isinstance(fit().design.space.basis, _structured.Structured)
    monkeypatch.setattr(_structured, "_LEAST_SIZE", np.inf)
    np.testing.assert_allclose(absorbed, call(), rtol=1e-6, atol=1e-12)
