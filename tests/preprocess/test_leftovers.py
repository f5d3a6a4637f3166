"""What a step has removed must not come back as an effect."""

import numpy as np
import pytest

import ascakit as ak
from ascakit.preprocess import Baseline, SavitzkyGolay, WithinLevels

DESIGN = {"A": [*"aaaaabbbbbbb"], "batch": [*"xxyyyxxxxyyy"]}
VALUES = np.random.default_rng(0).lognormal(size=(12, 4))


@pytest.mark.parametrize("step", ["log", "rank", "boxcox", "yeojohnson"])
def test_a_fixed_share_of_the_total_stays_constant(step):
    values = np.column_stack([0.37 * VALUES.sum(axis=1), VALUES])
    model = ak.asca(values, "A", DESIGN, preprocess=["sum", step], scale="auto")
    assert not model.preprocessed[0].any()
    assert np.allclose(model.transform(values, "A"), model.sca("A").augmented_scores)


@pytest.mark.parametrize("scale", ["auto", "pareto", "range"])
@pytest.mark.parametrize("low", [0.1, [0.3, 0.1 + 0.2] * 6, [np.nan, *[0.1] * 11]])
@pytest.mark.parametrize("before", [[], ["log"]])
def test_a_variable_that_is_constant_within_batches_is_zero(scale, low, before):
    values = np.column_stack([np.where(np.equal(DESIGN["batch"], "x"), low, 0.7), VALUES])
    steps = [*before, WithinLevels("batch")]
    model = ak.asca(values, "A", DESIGN, preprocess=steps, scale=scale, missing="impute")
    assert not model.preprocessed[0].any()


def test_large_batches_are_centred_exactly():
    batch = np.arange(200_000) % 2
    values = np.column_stack([np.where(batch, 0.1, 0.7), np.sin(np.arange(len(batch)))])
    design = {"batch": batch, "A": np.arange(len(batch)) // 2 % 2}
    model = ak.asca(values, "A", design, preprocess=WithinLevels("batch"), scale="auto")
    assert not model.preprocessed[0].any()


@pytest.mark.parametrize(
    ("step", "first"),
    [
        ("clr", np.exp(np.log(VALUES).mean(axis=1))),
        ("snv", VALUES.mean(axis=1)),
        *((step, [1, 1 + 2e-16, 1 - 1e-16] * 4) for step in ("log", "rank", "boxcox")),
    ],
)
def test_rounding_is_not_scaled_up(step, first):
    model = ak.asca(np.column_stack([first, VALUES]), "A", DESIGN, preprocess=step, scale="auto")
    assert not model.preprocessed[0].any()


def test_a_flat_stretch_has_no_derivative_to_scale_up():
    spectra = VALUES[:, :1] + VALUES[:, 1:2] * (np.arange(40) > 30)
    model = ak.asca(spectra, "A", DESIGN, preprocess=SavitzkyGolay(7, 2, 1), scale="auto")
    assert not model.preprocessed.loc[:, :25].any(axis=None)


def test_spectra_that_are_all_baseline_are_refused():
    lines = VALUES[:, :1] + VALUES[:, 1:2] * np.arange(40)
    with pytest.raises(ValueError, match="do not vary"):
        ak.asca(lines, "A", DESIGN, preprocess=Baseline(1), scale="auto")


@pytest.mark.parametrize("size", [1e-20, 1e20])
@pytest.mark.parametrize("step", [WithinLevels("batch"), "snv", "clr", Baseline(1), "sqrt"])
def test_variation_in_any_unit_is_not_taken_for_rounding(size, step):
    ours, plain = (
        ak.asca(values, "A", DESIGN, preprocess=step, scale="auto").table.loc["A", "f"]
        for values in (size * (VALUES + 1e3), VALUES + 1e3)
    )
    assert ours == pytest.approx(plain, rel=1e-6)


@pytest.mark.parametrize("step", ["sum", "median", "pqn", "clr", "snv"])
def test_normalising_one_variable_is_refused(step):
    with pytest.raises(ValueError, match=r"after preprocessing|has 1 variable"):
        ak.asca(VALUES[:, 0], "A", DESIGN, preprocess=step)


def test_anova_does_not_test_a_factor_that_was_centred_away():
    result = ak.anova(ak.asca(VALUES, "A", DESIGN, preprocess=WithinLevels("batch")))
    plain = ak.anova(ak.asca(VALUES, "batch + A", DESIGN))
    assert result.p_value["batch"].isna().all()
    assert np.allclose(result.p_value["A"], plain.p_value["A"])
    assert "centred within 'batch'" in repr(result)
    with pytest.raises(ValueError, match="centred within 'batch'"):
        result.contrast("batch", [1, -1])


@pytest.mark.parametrize(
    ("written", "centred"), [("Time", "Time"), ("Time", "time"), ("time", "Time")]
)
def test_centring_finds_its_column_in_any_letter_case(written, centred):
    table = ak.datasets.factorial({"time": 3, "group": 2}, 2)
    values = np.random.default_rng(0).normal(size=(12, 3))
    model = ak.asca(
        values, f"{written} + group", table, preprocess=ak.preprocess.WithinLevels(centred)
    )
    assert list(ak.permutation_test(model, n_permutations=9).p_values) == ["group"]
