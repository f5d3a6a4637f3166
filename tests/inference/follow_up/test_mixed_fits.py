"""Each variable's own mixed model, against lmerTest and emmeans."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.follow_up import mixed_fits

R = json.loads((Path(__file__).parents[2] / "r_answers" / "lmertest_answers.json").read_text())
DESIGN, RESPONSES = pd.DataFrame(R["design"]), np.array(R["responses"], dtype=float)
SUBJECTS = "group * visit + (1|id)"


def fit(case):
    covariates = ["day"] if "* day" in case["formula"] else []
    return ak.rm_asca(RESPONSES, case["formula"], DESIGN, reml=case["reml"], covariates=covariates)


@pytest.fixture(params=R["cases"], ids=lambda case: f"{case['formula']}, {case['reml']}")
def case(request):
    return request.param


def test_type_three_tests_are_those_of_lmertest(case):
    tests = ak.anova(fit(case))
    for variable, expected in enumerate(case["variables"]):
        table = tests.table(variable).loc[expected["terms"]]
        for column in ("ss", "f", "error_df"):
            np.testing.assert_allclose(table[column], expected[column], rtol=1e-4)
        np.testing.assert_allclose(
            np.log(table["p_value"]), np.log(expected["p_value"]), 1e-4, 1e-6
        )


def test_means_and_tukeys_pairs_are_those_of_emmeans(case):
    model = fit(case)
    for variable, expected in enumerate(case["variables"]):
        means = ak.mean_intervals(model, "group", variable)[["mean", "standard_error", "df"]]
        np.testing.assert_allclose(means, pd.DataFrame(expected["means"]), 1e-4, 1e-5)
        pairs = ak.pairwise(model, "group", method="hsd", variable=variable).table
        columns = ["difference", "standard_error", "df", "p_adjusted"]
        np.testing.assert_allclose(pairs[columns], pd.DataFrame(expected["pairs"]), 1e-4, 1e-5)


def test_a_contrast_of_every_variable_is_its_pair():
    case = R["cases"][0]
    found = ak.anova(fit(case)).contrast("group", {"a": 1, "b": -1})
    expected = [pd.DataFrame(own["pairs"]).iloc[0, :3] for own in case["variables"]]
    np.testing.assert_allclose(found[["estimate", "standard_error", "df"]], expected, 1e-4, 1e-5)


def test_a_balanced_split_plot_has_the_classical_tests():
    oats, formula = ak.datasets.load_oats(), "variety * nitrogen + (1|block/variety)"
    mixed, plain = (
        ak.anova(f(oats.responses, formula, oats.design)) for f in (ak.rm_asca, ak.asca)
    )
    for name in ("f", "error_df", "p_value"):
        found = getattr(mixed, name)
        np.testing.assert_allclose(found, getattr(plain, name)[found.columns], rtol=1e-5)


@pytest.mark.parametrize("options", [{"coding": "reference"}, {"baseline": {"visit": "v3"}}])
def test_the_coding_changes_no_test(options):
    plain, coded = (ak.anova(ak.rm_asca(RESPONSES, SUBJECTS, DESIGN, **o)) for o in ({}, options))
    pd.testing.assert_frame_equal(coded.p_value, plain.p_value, rtol=1e-5)


def test_limm_pca_tests_variables_and_not_scores():
    complete = RESPONSES[:, :3]
    of_scores = ak.anova(ak.limm_pca(complete, SUBJECTS, DESIGN, n_components=1))
    pd.testing.assert_frame_equal(of_scores.f, ak.anova(ak.rm_asca(complete, SUBJECTS, DESIGN)).f)


def test_without_random_terms_the_tests_are_those_of_least_squares():
    tests = (ak.anova(f(RESPONSES[:, :3], "group * visit", DESIGN)) for f in (ak.limm_pca, ak.asca))
    pd.testing.assert_frame_equal(*(own.p_value for own in tests))


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_batches_and_units_change_nothing(monkeypatch, unit):
    expected = ak.anova(ak.rm_asca(RESPONSES, SUBJECTS, DESIGN)).p_value
    monkeypatch.setattr(mixed_fits, "_BATCH_ENTRIES", 1)
    found = ak.anova(ak.rm_asca(unit * RESPONSES, SUBJECTS, DESIGN)).p_value
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5)


def test_what_has_no_fit_or_no_hypothesis_has_no_p_value():
    kept = ~((DESIGN["group"] == "a") & (DESIGN["visit"] == "v6")).to_numpy()
    values = np.column_stack([RESPONSES[kept, 1], np.ones(kept.sum())])
    tests = ak.anova(ak.rm_asca(values, SUBJECTS, DESIGN[kept], ss_type=2))
    assert tests.p_value.notna().to_numpy().tolist() == [[False, False, True], [False] * 3]
    assert "leaves 'group', 'visit' no Type III hypothesis" in repr(tests)


def test_equal_baselines_leave_the_group_untested():
    options = {"baseline": {"visit": "v0"}, "equal_baseline": "group"}
    tests = ak.anova(ak.rm_asca(RESPONSES, SUBJECTS, DESIGN, **options))
    assert tests.p_value.notna().all().to_dict() == {
        "group": False,
        "visit": True,
        "group:visit": True,
    }
    assert "Equal baselines" in repr(tests)
