"""Results cannot be changed, and show labels as they were typed."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from random_designs import random_responses
from small_models import factorial, unbalanced_fit

LABEL = "$5 <b>"


def tables_of(model, sca):
    return [
        *(model.table, model.residuals, model.effect("A"), model.fitted, model.preprocessed),
        *(model.coefficients, model.marginal_means("A"), model.without("B"), model.error_df),
        *(sca.scores, sca.augmented_scores, sca.loadings, sca.d, sca.q, sca.limits()),
    ]


def assert_unchanged(model, sca):
    fresh = unbalanced_fit()[-1]
    for now, before in zip(tables_of(model, sca), tables_of(fresh, fresh.sca("A")), strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(now), pd.DataFrame(before))


def test_editing_what_a_result_returns_changes_nothing():
    model = unbalanced_fit()[-1]
    sca = model.sca("A")
    for table in tables_of(model, sca):
        table.iloc[(0,) * table.ndim] = 99
        for axis in table.axes:
            axis.name = "edited"
    model.ss["A"] = 0
    model.samples.name = model.variables.name = "edited"
    assert_unchanged(model, sca)


def test_editing_the_input_changes_nothing():
    Y, table, model = unbalanced_fit()
    Y.iloc[:], table.iloc[:] = 0.0, "x"
    Y.index.name = Y.columns.name = table.index.name = "edited"
    assert_unchanged(model, model.sca("A"))
    assert_unchanged(model.refit(slice(None)), model.sca("A"))


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_input_is_left_as_it_was(order):
    Y, table, _ = unbalanced_fit()
    values = np.array(Y, order=order)
    ak.asca(values, "A * B", table, scale="auto").transform(values, "A")
    assert (values == Y.to_numpy()).all()
    assert values.flags.writeable


def test_attributes_cannot_be_set_or_deleted():
    model = pickle.loads(pickle.dumps(unbalanced_fit()[-1]))
    for result, name in (model, "table"), (model.sca("A"), "d"), (model.design, "formula"):
        for attribute in name, "new":
            with pytest.raises(AttributeError):
                setattr(result, attribute, 0)
        with pytest.raises(AttributeError):
            delattr(result, name)


def test_the_decomposition_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        unbalanced_fit()[-1].decomposition.residuals[0, 0] = 0


def test_labels_show_as_typed():
    table = pd.DataFrame({LABEL: [LABEL, "_ctrl"] * 4})
    model = ak.asca(random_responses(table, 0), f"`{LABEL}`", table)
    for result in model, model.design, model.sca(f"`{LABEL}`"):
        html = result._repr_html_()
        assert LABEL in repr(result)
        assert "$5 &lt;b&gt;" in html
        assert "<b>" not in html
        assert "mathjax_ignore" in html


def test_a_model_says_what_was_done():
    text = repr(unbalanced_fit(scale="auto", ss_type=2)[-1])
    for fact in "24 samples x 6 variables", "auto scaling", "unbalanced", "Type II ", "Residuals":
        assert fact in text
    assert "nan" not in text.lower()


def test_a_large_table_is_cut_and_says_so():
    table = factorial(2, A=30)
    text = repr(ak.asca(random_responses(table, 0, 40), "A", table).sca("A"))
    assert "the first 10 of 29 components" in text
    assert "PC11" not in text


def few(call, *arguments):
    return call(*arguments, n_permutations=19, rng=0)


PRINTED = {
    "permutation_test": lambda m, y, t: few(ak.permutation_test, m),
    "sca": lambda m, y, t: m.sca("A"),
    "anova": lambda m, y, t: ak.anova(m),
    "pairwise": lambda m, y, t: few(ak.pairwise, m, "A"),
    "vasca": lambda m, y, t: ak.vasca(m, "A", n_permutations=99),
    "diagnose": lambda m, y, t: ak.diagnose(m),
    "contributions": lambda m, y, t: ak.contributions(m, 0),
    "bootstrap": lambda m, y, t: ak.bootstrap(m, "A", n_resamples=20),
    "jackknife": lambda m, y, t: ak.jackknife(m, "A"),
    "cross_validated_scores": lambda m, y, t: ak.cross_validated_scores(m, "A"),
    "power_curve": lambda m, y, t: ak.power_curve(m, n_repetitions=2, n_permutations=39),
    "manova": lambda m, y, t: ak.manova(m),
    "apca": lambda m, y, t: ak.apca(m, "A"),
    "pc_anova": lambda m, y, t: ak.pc_anova(m, 2),
    "anova_pls": lambda m, y, t: ak.anova_pls(m, "A", 1),
    "cross_validate": lambda m, y, t: ak.cross_validate(ak.anova_pls(m, "A", 1)),
    "partial_rda": lambda m, y, t: ak.partial_rda(m, "A"),
    "parafasca": lambda m, y, t: ak.parafasca(m, "A:B", 1),
    "gasca": lambda m, y, t: ak.gasca(m, "A", groups=[[0, 1]]),
    "permanova": lambda m, y, t: few(ak.permanova, y, "A * B", t),
    "anosim": lambda m, y, t: few(ak.anosim, y, "A", t),
    "dispersion": lambda m, y, t: few(ak.dispersion, y, "A", t),
    "pcoa": lambda m, y, t: ak.pcoa(y, "A", t),
    "msca": lambda m, y, t: ak.msca(y, t, subject="A"),
    "prc": lambda m, y, t: ak.prc(y, t, treatment="A", time="B", n_permutations=19),
    "smart": lambda m, y, t: ak.smart(y, t, treatment="A", time="B"),
}


@pytest.mark.parametrize("call", PRINTED)
def test_every_printed_result_says_how_the_columns_were_read(call):
    table = factorial(4, A=3, B=3)
    values = np.random.default_rng(0).normal(size=(36, 4))
    result = PRINTED[call](ak.asca(values, "A * B", table), values, table)
    assert repr(result).count("A: fixed factor, 3 levels") == 1
