import pickle
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from reference_cases import reference_case

NAMES = {"treatment": "dose", "time": "week"}


def series(seed, doses=(0, 0, 0, 1, 1, 2), n_variables=6):
    rng = np.random.default_rng(seed)
    unit, week = np.divmod(np.arange(3 * len(doses)), 3)
    values = rng.normal(size=(len(unit), n_variables)) + 4 * week[:, None]
    values += rng.normal(size=(len(doses), n_variables))[unit]
    return values, pd.DataFrame({"dose": np.take(doses, unit), "week": week, "unit": unit})


def plain_f(values, dose, week):
    frame = pd.DataFrame(values)
    cells = frame.groupby([dose, week])
    fitted = cells.transform("mean")
    first = np.linalg.norm(fitted - frame.groupby(week).transform("mean"), 2) ** 2
    return first * (len(frame) - cells.ngroups) / np.square(frame - fitted).to_numpy().sum()


def test_agrees_with_vegan():
    case = reference_case("prc_pyrifos")
    result = ak.prc(case.responses, case.design, **case.options, n_permutations=199, rng=0)
    known, curves = case.values, result.curves["PC1"].unstack()
    assert_allclose(result.eigenvalues, known["eigenvalues"], rtol=1e-9)
    assert_allclose(result.explained_variance_ratio, known["explained_variance_ratio"], rtol=1e-9)
    assert result.inertia.to_dict() == pytest.approx(known["inertia"], rel=1e-10)
    assert result.loadings["PC1"].to_dict() == pytest.approx(known["loading"], abs=1e-10)
    assert list(curves.columns) == known["weeks"]
    assert_allclose(curves, list(known["curves"].values()), atol=1e-9)
    assert result.f == pytest.approx(known["first_axis"]["f"], rel=1e-10)
    assert result.p_value <= 0.02


def test_the_control_is_zero_and_balance_gives_the_axes_of_asca():
    values, design = series(0, doses=(0, 0, 1, 1, 2, 2))
    result = ak.prc(values, design, **NAMES, control=1)
    assert not result.curves.loc[1].to_numpy().any()
    sca = ak.asca(values, "dose * week", design).sca("dose + dose:week")
    assert_allclose(result.loadings, sca.loadings, atol=1e-9)
    means = result.augmented_scores.groupby([design["dose"], design["week"]]).mean()
    assert_allclose(means, result.curves, atol=1e-9)
    assert np.isnan(result.p_value)
    assert "Pass subject=" in repr(pickle.loads(pickle.dumps(result)))


@pytest.mark.parametrize(("n_variables", "dropped"), [(3, []), (30, [2, 10, 17])])
def test_the_p_value_is_that_of_refitting_every_arrangement(n_variables, dropped):
    values, design = series(1, n_variables=n_variables)
    values, design = np.delete(values, dropped, axis=0), design.drop(index=dropped)
    dose, week, unit = design.to_numpy().T
    observed = plain_f(values, dose, week)
    deals = set(permutations((0, 0, 0, 1, 1, 2)))
    null = np.array([plain_f(values, np.take(deal, unit), week) for deal in deals])
    result = ak.prc(values, design, **NAMES, subject="unit")
    assert result.f == pytest.approx(observed)
    assert result.published_p_value == pytest.approx(np.mean(null >= observed * (1 - 1e-9)))


def test_ties_count_beside_a_huge_effect():
    values, design = series(2, doses=(0, 0, 0, 0, 1, 1, 1, 1))
    values += 1e7 * design[["dose"]].to_numpy()
    result = ak.prc(values, design, **NAMES, subject="unit", rng=0)
    assert result.published_p_value == pytest.approx(2 / 70)
    assert "0.02857, the smallest possible with these samples" in repr(result)
    assert (result.p_value, result.decided_by) == (0.001, "robust")


def test_blocks_and_times_confine_the_shuffles():
    values, design = series(3, doses=(0, 1, 0, 1, 0, 1))
    design["block"] = design["unit"] // 2
    assert "all 8 arr" in ak.prc(values, design, **NAMES, subject="unit", blocks="block").scheme
    assert "all 512 arr" in ak.prc(values, design, **NAMES, independent=True, blocks="block").scheme


def test_the_test_holds_its_level():
    options = {**NAMES, "subject": "unit", "n_permutations": 39}
    p = [ak.prc(*series(i, (0, 1, 2) * 3), **options, rng=i).p_value for i in range(100)]
    assert np.mean(np.less_equal(p, 0.1)) < 0.19
    assert 0.42 < np.mean(p) < 0.6


def test_a_noisy_treatment_is_no_effect_but_a_shifted_one_is():
    options, found = {**NAMES, "subject": "unit", "n_permutations": 39}, []
    for seed in range(40):
        values, design = series(seed, (0,) * 10 + (1,) * 4, n_variables=30)
        dose, week = design[["dose"]].to_numpy(), design[["week"]].to_numpy()
        values = (values - 4 * week) * (1 + dose)
        result = ak.prc(values, design, **options, rng=seed)
        found.append([result.published_p_value, result.p_value])
        assert result.p_value >= result.robust_p_value
        assert result.decided_by == "robust" or result.p_value == result.published_p_value
    published, reported = np.less_equal(found, 0.05).sum(axis=0)
    assert published >= 20
    assert reported <= 5
    assert ak.prc(values + 2 * dose, design, **options, rng=0).p_value <= 0.05


def test_the_floor_of_independent_samples_is_the_robust_test():
    values, design = series(0, (0, 0, 1) * 4)
    model = ak.asca(values, "week + dose:week", design, fixed=["dose", "week"], ss_type=2)
    test = ak.permutation_test(model, method="robust", n_permutations=999, rng=0)
    result = ak.prc(values, design, **NAMES, independent=True, rng=0)
    assert result.robust_p_value == list(test.p_values.values())[-1]


def test_the_floor_ignores_the_order_of_rows_and_allows_for_blocks():
    values, design = series(1, (0, 1) * 10)
    design["block"] = design["unit"] // 4
    options = {**NAMES, "subject": "unit", "blocks": "block", "rng": 0}
    plain = ak.prc(values, design, **options).robust_p_value
    values += 50 * design[["block"]].to_numpy()
    rows = np.argsort(design["week"].to_numpy(), kind="stable")
    assert ak.prc(values[rows], design.iloc[rows], **options).robust_p_value == plain


def test_with_few_subjects_the_published_test_stands():
    result = ak.prc(*series(0, doses=(0, 0, 1, 1)), **NAMES, subject="unit")
    assert (result.p_value, result.decided_by) == (result.published_p_value, "first axis")
    assert "Too few units" in repr(result)


def test_any_names_and_restarting_labels_work():
    values, design = series(4, doses=(0, 0, 0, 1, 1, 1))
    plain = ak.prc(values, design, **NAMES, subject="unit", rng=0)
    design = design.assign(unit=design["unit"] % 3).set_axis(["dose-mg", "2nd week", "C"], axis=1)
    odd = ak.prc(values, design, treatment="dose-mg", time="2nd week", subject="C", rng=0)
    assert_allclose(odd.curves, plain.curves)
    assert odd.p_value == plain.p_value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": 7}, "no level of 'dose'"),
        ({"control": 2}, "no sample at week 2"),
        ({"subject": "unit", "independent": True}, "denies it"),
        ({"subject": "unit", "blocks": "week"}, "cut the subjects"),
        ({"subject": "unit", "blocks": "dose"}, "no shuffle"),
        ({"subject": "units"}, "Did you mean 'unit'"),
    ],
)
def test_bad_requests_are_refused(options, message):
    values, design = series(5)
    with pytest.raises(ValueError, match=message):
        ak.prc(values[:-1], design[:-1], **NAMES, **options)


def test_filled_values_are_not_tested():
    values, design = series(6)
    values[0, 0] = np.nan
    with pytest.raises(ValueError, match="n_permutations=0"):
        ak.prc(values, design, **NAMES, subject="unit", missing="impute")


@pytest.mark.parametrize("method", [ak.prc, ak.smart])
def test_the_time_is_refused_as_the_subject(method):
    data = ak.datasets.simulate("dose * week", {"dose": 2, "week": 3}, rng=0)
    with pytest.raises(ValueError, match="is the treatment or the time"):
        method(data.responses, data.design, treatment="dose", time="week", subject="week")
