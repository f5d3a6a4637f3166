import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import ascakit as ak
from ascakit import preprocess as pp

RNG = np.random.default_rng(0)
CELL = np.repeat(np.arange(4), [5, 6, 6, 7])
TABLE = pd.DataFrame({"A": CELL // 2, "B": CELL % 2, "batch": np.arange(24) % 2})
Y = np.exp(RNG.normal(size=(24, 15)) / 2) * np.arange(1, 16)
LOGS, FIRST, REST = np.log(Y), range(5), range(5, 15)
SD = Y.std(axis=0, ddof=1)
REFERENCE = np.median(Y / Y.sum(axis=1, keepdims=True), axis=0) * np.median(Y.sum(axis=1))


def fit(values=Y, formula="A * B", **options):
    return ak.asca(values, formula, TABLE, **options)


def centred(values):
    return values - values.mean(axis=0)


def within(values, *names):
    frame = pd.DataFrame(values)
    return (frame - frame.groupby([TABLE[n] for n in names]).transform("mean")).to_numpy()


def baseline(row):
    x, clipped = np.arange(len(row)), row
    for _ in range(100):
        curve = np.polyval(np.polyfit(x, clipped, 2), x)
        clipped = np.minimum(clipped, curve)
    return row - curve


STEPS = [
    ("sum", Y / Y.sum(axis=1, keepdims=True)),
    ("median", Y / np.median(Y, axis=1, keepdims=True)),
    ("pqn", Y / np.median(Y / REFERENCE, axis=1, keepdims=True)),
    (pp.InternalStandard(2), Y / Y[:, [2]]),
    ("clr", np.log(Y / stats.gmean(Y, axis=1, keepdims=True))),
    ("snv", stats.zscore(Y, axis=1, ddof=1)),
    ("baseline", np.array([baseline(row) for row in Y])),
    (pp.SavitzkyGolay(7, 3, 1), signal.savgol_filter(Y, 7, 3, 1)),
    (["sqrt", pp.Log(offset=1)], np.log1p(np.sqrt(Y))),
    (pp.Log(variables=FIRST), np.hstack([LOGS[:, :5], Y[:, 5:]])),
    ("rank", stats.rankdata(Y, axis=0)),
    (["log", pp.WithinLevels("batch")], within(LOGS, "batch")),
]
SCALES = [
    ("range", np.ptp(Y, axis=0)),
    ("residual", np.sqrt((within(Y, "A", "B") ** 2).sum(axis=0) / 20)),
    (pp.ReferenceSD({"A": 0, "B": 1}), Y[CELL == 1].std(axis=0, ddof=1)),
    (["auto", pp.Blocks({"a": FIRST, "b": REST})], SD * np.sqrt(np.repeat([5, 10], [5, 10]))),
    ([pp.Auto(variables=FIRST), pp.Pareto(variables=REST)], np.r_[SD[:5], np.sqrt(SD[5:])]),
]
EVERY = [{"preprocess": step} for step in [*(s for s, _ in STEPS), "boxcox", "yeojohnson"]]
EVERY += [{"scale": scale} for scale, _ in SCALES]


@pytest.mark.parametrize(("step", "expected"), STEPS)
def test_steps_match_plain_versions(step, expected):
    np.testing.assert_allclose(fit(preprocess=step).preprocessed, expected, atol=1e-9)


@pytest.mark.parametrize(("scale", "divisor"), SCALES)
def test_scalings_match_plain_versions(scale, divisor):
    np.testing.assert_allclose(fit(scale=scale).preprocessed, centred(Y) / divisor, atol=1e-10)


@pytest.mark.parametrize(("name", "values"), [("boxcox", Y), ("yeojohnson", Y - 6)])
def test_powers_match_scipy_with_and_without_gaps(name, values):
    values = values.copy()
    values[3, 4] = np.nan
    model = fit(values, preprocess=name, missing="impute")
    lambdas, result = model.preprocessing.steps[0][1].lambdas, model.preprocessed.to_numpy()
    for column, own, found in zip(values.T, lambdas, result.T, strict=True):
        seen = ~np.isnan(column)
        expected, power = getattr(stats, name)(column[seen])
        assert own == pytest.approx(power, abs=1e-4)
        np.testing.assert_allclose(stats.zscore(found[seen]), stats.zscore(expected), atol=1e-4)


@pytest.mark.parametrize("name", ["boxcox", "rank"])
def test_each_variable_of_a_wide_table_is_transformed_as_in_a_narrow_one(name):
    values = np.random.default_rng(0).gamma(3, size=(len(Y), 4000))
    every, some = (
        fit(part, preprocess=name).preprocessed.to_numpy() for part in (values, values[:, ::97])
    )
    np.testing.assert_allclose(every[:, ::97], some, atol=1e-5)


@pytest.mark.parametrize("name", ["boxcox", "yeojohnson"])
def test_powers_keep_the_units_of_a_variable_that_varies_little(name):
    result = fit(1e9 + Y, preprocess=name).preprocessed
    np.testing.assert_allclose(centred(result), centred(Y), atol=1e-4)


def test_ranks_average_ties_and_interpolate_new_values():
    tied, new = Y.round(), RNG.uniform(-1, 30, size=(9, 15))
    model, ranks = fit(tied, preprocess="rank"), stats.rankdata(tied, axis=0)
    np.testing.assert_allclose(model.preprocessed, ranks)
    knots = np.sort(tied, axis=0), np.sort(ranks, axis=0)
    expected = np.array([np.interp(new[:, j], *(k[:, j] for k in knots)) for j in range(15)]).T
    scores = (expected - model.coefficients.iloc[0].to_numpy()) @ model.sca("A").loadings
    np.testing.assert_allclose(model.transform(new, "A"), scores, atol=1e-9)


@pytest.mark.parametrize("options", EVERY)
def test_every_option_pickles_carries_over_and_is_refitted(options):
    model = pickle.loads(pickle.dumps(fit(**options)))
    expected = (model.preprocessed - model.coefficients.iloc[0]) @ model.sca("A").loadings
    found = model.transform(pd.DataFrame(Y).iloc[[7, 2]], "A", design=TABLE.iloc[[2, 7]])
    np.testing.assert_allclose(found, expected.iloc[[7, 2]], atol=1e-9)
    again = ak.asca(Y[2:], "A * B", TABLE[2:], **options)
    np.testing.assert_allclose(model.refit(slice(2, None)).preprocessed, again.preprocessed)
    assert np.isfinite(ak.cross_validated_scores(model, "A", folds=3).scores).all(axis=None)
    assert np.isfinite(ak.bootstrap(model, "A", n_resamples=20, rng=0).loadings_low).all(axis=None)


@pytest.mark.parametrize("options", EVERY)
def test_gaps_are_skipped_or_refused(options):
    values = Y.copy()
    values[8, 3] = np.nan
    if any(
        word in str(pp.Pipeline(*map(options.get, ["preprocess", "scale"])))
        for word in ["sum", "ratios", "variates", "baseline", "Golay", "rank", "residual"]
    ):
        with pytest.raises(ValueError, match="needs complete data"):
            fit(values, missing="impute", **options)
    else:
        model = fit(values, missing="impute", **options)
        assert model.n_imputed == 1
        assert 0 < ak.permutation_test(model, n_permutations=19, rng=0).p_values["A"] <= 1


def test_centring_within_batches_is_tested_as_a_fitted_batch():
    model = fit(preprocess=pp.WithinLevels("batch"), formula="~ A * B")
    plain = fit(formula="batch + A * B")
    np.testing.assert_allclose(ak.anova(model).p_value["A"], ak.anova(plain).p_value["A"])
    found, expected = (ak.permutation_test(m, n_permutations=99, rng=0) for m in (model, plain))
    assert found.p_values == {t: p for t, p in expected.p_values.items() if t != "batch"}
    with pytest.raises(ValueError, match="no such effect"):
        ak.permutation_test(model, terms="batch")
    with pytest.raises(ValueError, match="design="):
        model.transform(Y, "A")
    with pytest.raises(ValueError, match="No training sample had batch = 5"):
        model.transform(Y[:1], "A", design={"batch": [5]})


@pytest.mark.parametrize("scale", ["range", "residual", pp.ReferenceSD({"A": 0})])
def test_scalings_that_would_bias_a_test_give_way_to_autoscaling(scale):
    found, auto = (ak.permutation_test(fit(scale=s), rng=0) for s in (scale, "auto"))
    assert found.p_values == auto.p_values
    assert "auto scaling" in " ".join(str(found).split())


def test_ranks_of_many_variables_hold_the_level_under_unequal_noise():
    design, sd = ak.Design("A * B", TABLE), np.where(TABLE["A"], 1, 3)[:, None]
    rng = np.random.default_rng(1)
    models = (
        ak.asca(rng.normal(size=(24, 1000)) * sd, design, preprocess="rank") for _ in range(30)
    )
    p = [ak.permutation_test(m, terms="A", n_permutations=99, rng=0).p_values["A"] for m in models]
    assert 0.3 < np.mean(p) < 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preprocess": "log"}, r"1 variable \(3\).*offset"),
        ({"preprocess": pp.InternalStandard(3)}, r"in 1 sample \(0\)"),
        ({"preprocess": pp.Sqrt(variables=["x"])}, "lack: 'x'"),
        ({"preprocess": ["rank", "snv"]}, "after the other steps"),
        ({"preprocess": pp.WithinLevels("batch"), "formula": "A + batch", "ss_type": 1}, "of 'A'"),
        ({"scale": pp.Blocks({"a": FIRST})}, "exactly one block"),
        ({"scale": pp.ReferenceSD({"A": 9})}, "no level 9"),
    ],
)
def test_refusals_name_the_cause(options, message):
    values = Y.copy()
    values[0, 3] = 0
    with pytest.raises(ValueError, match=message):
        fit(values, **options)


def test_replicates_are_averaged_by_label():
    values, table = ak.preprocess.average_replicates(pd.DataFrame(Y), TABLE[::-1], ["A", "B"])
    np.testing.assert_allclose(values, [Y[cell == CELL].mean(axis=0) for cell in range(4)])
    assert table.to_dict("list") == {"A": [0, 0, 1, 1], "B": [0, 1, 0, 1]}
    assert values.index.equals(table.index)
