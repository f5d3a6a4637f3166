"""The cures that the mixed models, dispersion and PARAFASCA name are carried out."""

import re
from functools import partial

import numpy as np
import pytest

import ascakit as ak
from ascakit.preprocess import WithinLevels
from design_cases import noise, visits

TABLE = visits(12, 4).assign(day=[0, 1, 3, 7] * 12, x=noise(48, seed=1)[:, 0])
Y = noise(48) + noise(12, seed=2).repeat(4, axis=0)
FORMULA = "group * day + (1|subject)"
BASELINE = {"baseline": {"day": 0}}


def refusal(call, *arguments, **options):
    with pytest.raises(ValueError, match=r"\w") as error:
        call(*arguments, **options)
    return " ".join([str(error.value), *getattr(error.value, "__notes__", [])])


def fit(formula, rows=slice(None), **options):
    return ak.rm_asca(Y[rows], formula, TABLE[rows], **options)


@pytest.mark.parametrize(
    ("formula", "advice", "cured"),
    [
        ("day", r"such as (\S+),", "day + {}"),
        ("day + x + (day|subject) + (x|subject)", r"one: (.*?) for", "day + x + {}"),
        ("day + x + (day|subject) + (x|subject)", r", or (.*?) for", "day + x + {}"),
        ("late + (late||subject)", r"Write (\S+) for", "late + {}"),
        ("late + (late||subject)", r"or (\S+) for", "late + {}"),
        ("day + subject + (0 + day|subject)", r"term as (\S+)\.", "day + {} + (0 + day|subject)"),
        ("day + (day:x|subject)", "(product) in a column", "day + ({}|subject)"),
        ("day + (C(day)|subject)", "Remove .* or a (slope)", "day + (1|subject)"),
        ("day + (1|subject/day)", "Remove the (finest)", "day + (1|subject)"),
        ("day + (day + I(2 * day)|subject)", "(Remove) it", "day + (day|subject)"),
        ("day + day:group + (1|subject)", r"of '(\w+)'\. Add it", "day * {} + (1|subject)"),
    ],
)
def test_the_formula_that_an_error_spells_works(formula, advice, cured):
    table = TABLE.assign(late=TABLE["day"] > 2, product=TABLE["day"] * TABLE["x"])
    message = refusal(ak.rm_asca, Y, formula, table)
    assert ak.rm_asca(Y, cured.format(re.search(advice, message)[1]), table).unfitted.empty


@pytest.mark.parametrize(
    ("formula", "options", "advice", "cured"),
    [
        (FORMULA, {"scale": "baseline"}, "baseline=", {"scale": "baseline", **BASELINE}),
        (
            FORMULA,
            {"covariates": "day", **BASELINE},
            "and not in covariates=",
            {"fixed": "day", **BASELINE},
        ),
        (
            "day + day:group + (1|subject)",
            {},
            "equal_baseline='group'",
            {"equal_baseline": "group", **BASELINE},
        ),
    ],
)
def test_the_options_that_an_error_names_work(formula, options, advice, cured):
    assert advice in refusal(fit, formula, **options)
    fit(formula, **cured)


def test_what_asca_leaves_to_the_mixed_models_is_fitted_by_them():
    for random in ("(day|subject)", "(0 + day|subject)", "(poly(day, 2)|subject)"):
        assert "rm_asca" in refusal(ak.asca, Y, f"day + {random}", TABLE)
        for model in (ak.rm_asca, ak.limm_pca):
            assert model(Y, f"day + {random}", TABLE).unfitted.empty


def test_equal_baselines_lead_to_a_test_of_the_interaction():
    options = {"equal_baseline": "group", **BASELINE}
    term = re.search(r"fixed term (\S+)", refusal(fit, "group + day + (1|subject)", **options))[1]
    test = partial(ak.permutation_test, fit(f"group + day + {term} + (1|subject)", **options))
    assert "interaction with time" in refusal(test, terms="group")
    assert test(terms=term, n_permutations=19, rng=0).p_values


def test_a_factor_takes_the_place_of_centring_within_it():
    message = refusal(fit, "day + (1|subject)", preprocess=WithinLevels("group"))
    fit("day + (1|subject) + " + re.search("add '(.*)' to", message)[1])


def test_missing_values_lead_to_a_fit_of_the_observed_samples():
    holed = np.where(np.eye(48, 3), np.nan, Y)
    assert "Use rm_asca" in refusal(ak.limm_pca, holed, FORMULA, TABLE)
    assert 'missing="impute"' in refusal(ak.rm_asca, holed, FORMULA, TABLE, missing="raise")
    assert ak.rm_asca(holed, FORMULA, TABLE, missing="impute").unfitted.empty


def test_an_empty_cell_at_baseline_leads_to_a_fit():
    rows = ((TABLE["day"] > 0) | (TABLE["group"] == "control")).to_numpy()
    assert "ss_type=2" in refusal(fit, FORMULA, rows, **BASELINE)
    assert "leave out coding=, reference= and baseline=" in refusal(
        fit, FORMULA, rows, ss_type=2, **BASELINE
    )
    fit(FORMULA, rows, ss_type=2)


def test_a_variable_that_a_refit_loses_can_be_dropped():
    values = Y.copy()
    values[:28:4, 0] = np.nan
    model = ak.rm_asca(values, FORMULA, TABLE)
    assert "Drop variables" in refusal(model.refit, np.arange(24))
    ak.rm_asca(values[:, 1:], FORMULA, TABLE).refit(np.arange(24))


def test_a_test_that_ignores_slopes_names_one_that_does_not():
    formula, options = "day + (day|subject)", {"n_permutations": 19, "rng": 0}
    assert "method='robust'" in refusal(ak.permutation_test, fit(formula), method="residual")
    assert ak.permutation_test(fit(formula), method="robust", **options).p_values
    few = slice(12)
    message = refusal(ak.permutation_test, fit(formula, few))
    assert re.search("too few.*gllr_test.*covariates=", message)
    assert ak.permutation_test(fit(formula, few, covariates="day"), **options).p_values["day"]
    reduced = ak.limm_pca(Y[few], formula, TABLE[few])
    assert ak.gllr_test(reduced, terms="day", n_resamples=19, rng=0).p_values["day"]


def test_the_cures_of_dispersion():
    test = partial(ak.dispersion, n_permutations=19, rng=0)
    assert "one factor at a time" in refusal(test, Y, "group * time + (1|subject)", TABLE)
    cells = TABLE.assign(cell=TABLE["group"] + TABLE["time"])
    assert "one at a time" in refusal(test, Y, "cell + (1|subject)", cells)
    test(Y, "time + (1|subject)", TABLE)
    assert "Leave it out" in refusal(test, Y, "group + (1|subject)", TABLE, blocks="time")
    test(Y, "group + (1|subject)", TABLE)
    table = TABLE.assign(group=TABLE["group"].mask(TABLE.index < 8, "rare"))
    assert re.search(
        "3 subjects.*Drop or merge 'rare'", refusal(test, Y, "group + (1|subject)", table)
    )
    test(Y[8:], "group + (1|subject)", table[8:], blocks=np.arange(40) // 24)


def test_the_cures_of_parafasca():
    pytest.importorskip("tensorly")
    rows = ((TABLE["day"] > 0) | (TABLE["group"] == "control")).to_numpy()
    model = ak.asca(Y[rows], "group * day", TABLE[rows], ss_type=2)
    assert "model.sca" in refusal(ak.parafasca, model, "day", 1)
    model.sca("day")
    assert "Drop levels" in refusal(ak.parafasca, model, "group:day", 1)
    ak.parafasca(model.refit(model.design.table["day"] > 0), "group:day", 1, rng=0)
