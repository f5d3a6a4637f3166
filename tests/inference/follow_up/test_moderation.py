import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ascakit as ak
from ascakit.inference.follow_up.moderation import Moderation, _inverse_trigamma
from small_models import assert_close, factorial

MICE = ak.datasets.load_nutrimouse()
GENES = MICE.responses.iloc[:, :120]
# limma 3.54: eBayes(lmFit(genes, ~ genotype * diet), trend), under sum coding, for genes 1, 50 and
# 120. The prior df; the p-values of genotype; and half the intervals of its difference.
LIMMA = {
    (False, True): (
        11.4292735469,
        [0.763043177496, 0.700649077507, 3.95084920013e-09],
        [0.0432413980948, 0.041721570343, 0.0484177202398],
    ),
    (False, "trend"): (
        12.2698129874,
        [0.770683338011, 0.698248511742, 7.51908052684e-09],
        [0.0447065026564, 0.0413531217402, 0.0499528315671],
    ),
    (True, True): (
        11.3359419232,
        [0.589463890251, 0.790451177878, 1.07298046181e-08],
        [0.0452196791392, 0.044089871353, 0.0498079732324],
    ),
    (True, "trend"): (
        11.9573273231,
        [0.600785504762, 0.788769002257, 1.89569832435e-08],
        [0.0466200268518, 0.0437131025317, 0.0512262519773],
    ),
}


def subjects(seed=0, width=300):
    rng, table = np.random.default_rng(seed), factorial(1, A=2, S=4, B=3)
    table["S"] = table["A"] + table["S"]
    between, within = (np.sqrt(df / rng.chisquare(df, width)) for df in (20, 5))
    values = within * rng.normal(size=(24, width))
    return values + 30 * between * rng.normal(size=(8, width)).repeat(3, axis=0), table


@pytest.mark.parametrize("scale", [None, "auto"])
@pytest.mark.parametrize(("missing", "moderate"), LIMMA)
def test_tests_and_intervals_equal_limma(missing, moderate, scale):
    lost = missing & ((np.arange(1, 121) * 7 + np.arange(1, 41)[:, None] * 3) % 23 == 0)
    model = ak.asca(GENES.mask(lost), "genotype * diet", MICE.design, scale=scale, missing="impute")
    result, (prior_df, p, margins) = ak.anova(model, moderate=moderate), LIMMA[missing, moderate]
    genes = GENES.columns[[0, 49, 119]]
    gained = result.error_df["genotype"] - result.df["Residuals"]
    np.testing.assert_allclose(gained, prior_df, rtol=1e-9)
    np.testing.assert_allclose(result.p_value.loc[genes, "genotype"], p, rtol=1e-8)
    for table in result.top("genotype"), result.contrast("genotype", [-1, 1], units="data"):
        np.testing.assert_allclose(table.loc[genes, "p_value"], p, rtol=1e-8)
        np.testing.assert_allclose((table["high"] - table["estimate"])[genes], margins, rtol=1e-8)


@pytest.mark.parametrize("value", [1e-7, 0.01, 1, 50, 1e6])
def test_the_inverse_of_trigamma(value):
    assert special.polygamma(1, _inverse_trigamma(value)) == pytest.approx(value, rel=1e-12)


def test_each_stratum_is_moderated_as_a_study_of_its_own():
    values, table = subjects()
    result = ak.anova(ak.asca(values, "A * B + (1|S)", table), moderate=True)
    means = ak.asca(values.reshape(8, 3, -1).mean(axis=1), "A", table[::3].reset_index())
    assert_close(result.p_value["A"], ak.anova(means, moderate=True).p_value["A"])
    within = ak.asca(values, "A * B + A/S", table, fixed="S")
    assert_close(result.p_value["B"], ak.anova(within, moderate=True).p_value["B"])
    assert result.error_df.loc[0, "A"] - 6 > 2 * (result.error_df.loc[0, "B"] - 12) > 4


@pytest.mark.parametrize("moderate", [True, "trend"])
def test_a_balanced_mixed_model_is_moderated_as_least_squares_is(moderate):
    values, table = subjects()
    mixed, plain = (
        ak.anova(fit(values, "A * B + (1|S)", table), moderate=moderate)
        for fit in (ak.rm_asca, ak.asca)
    )
    assert_close(mixed.p_value, plain.p_value[mixed.p_value.columns], 1e-4)
    for term, weights in ("A", [1, -1]), ("B", [1, 0, -1]):
        assert_close(mixed.contrast(term, weights), plain.contrast(term, weights), 1e-4)


def test_equal_variances_are_pooled_on_all_their_df():
    values = np.tile([[1.0], [-1], [0], [0], [2], [-2]], 50) + np.repeat([[0], [1]], 3, 0)
    result = ak.anova(ak.asca(values, "A", factorial(3, A=2)), moderate=True)
    assert (result.error_df["A"] == 200).all()
    assert_close(result.p_value["A"], stats.f.sf(result.f["A"], 1, 200))
    assert_close(result.f["A"], np.full(50, 1.5 / 2.5))


def test_constant_variables_and_a_single_one_change_nothing():
    def p_values(genes, **options):
        return ak.anova(ak.asca(genes, "diet", MICE.design), **options).p_value["diet"]

    padded = p_values(GENES.assign(flat=1.0, zero=0.0), moderate="trend")
    assert_close(padded[:120], p_values(GENES, moderate="trend"))
    assert padded[120:].tolist() == [1, 1]
    assert_close(p_values(GENES.iloc[:, :1], moderate=True), p_values(GENES.iloc[:, :1]))


def test_a_vanishing_variance_counts_as_a_hundred_thousandth_of_the_median():
    variances, df, pooling = np.linspace(1, 9, 41), np.full(41, 4.0), Moderation(np.ones(41), None)
    tiny, least, more = (
        pooling.prior(np.r_[small, variances[1:]], df).df for small in (1e-30, 5e-5, 6e-5)
    )
    assert tiny == pytest.approx(least) != pytest.approx(more)


@pytest.mark.parametrize(("count", "rank"), [(2, 1), (3, 2), (5, 2), (6, 3), (29, 3), (30, 4)])
def test_the_trend_has_limmas_df(count, rank):
    from ascakit.inference.follow_up.moderation import _natural_spline

    basis = _natural_spline(np.arange(count, dtype=float), np.ones(count, dtype=bool))
    assert np.linalg.matrix_rank(basis) == rank


def test_a_variable_without_residual_df_borrows_the_prior():
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 200)) * np.linspace(1, 5, 200))
    values.iloc[[0, 1, 3, 4], 0] = np.nan
    model = ak.asca(values, "A", factorial(3, A=2), missing="impute")
    error_df = ak.anova(model, moderate=True).error_df["A"]
    assert np.isnan(ak.anova(model).p_value.loc[0, "A"])
    assert error_df[0] == pytest.approx(error_df[1] - 4)


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="'trend'"):
        ak.anova(ak.asca(GENES, "diet", MICE.design), moderate="robust")
