"""Counts may be given as whole floats."""

import numpy as np
import pytest

import ascakit as ak
from ascakit._checks import check_count
from small_models import factorial

DESIGN = factorial(3, A=3, B=3)
Y = np.random.default_rng(0).normal(size=(27, 8))
MODEL = ak.asca(Y, "A * B", DESIGN)
CALLS = {
    "permutation_test": lambda n: ak.permutation_test(
        MODEL, n_permutations=n(100), batch=n(10), rng=0
    ),
    "pairwise": lambda n: ak.pairwise(
        MODEL, "A", method="hsd", component=n(2), n_permutations=n(100), rng=0
    ),
    "vasca": lambda n: ak.vasca(MODEL, "A", n_permutations=n(100), rng=0),
    "manova": lambda n: ak.manova(MODEL, "auto", n_permutations=n(100), rng=0),
    "permanova": lambda n: ak.permanova(Y, "A", DESIGN, n_permutations=n(100), rng=0),
    "anosim": lambda n: ak.anosim(Y, "A", DESIGN, n_permutations=n(100), rng=0),
    "dispersion": lambda n: ak.dispersion(Y, "A", DESIGN, n_permutations=n(100), rng=0),
    "apca": lambda n: ak.apca(
        MODEL, "A", reduce=n(1), n_components=n(2), n_permutations=n(9), rng=0
    ),
    "sca": lambda n: MODEL.sca("A", n(1)),
    "transform": lambda n: MODEL.transform(Y, "A", n(1)),
    "contributions": lambda n: ak.contributions(MODEL, 0, "A", n(1)),
    "bootstrap": lambda n: ak.bootstrap(MODEL, "A", n(1), n_resamples=n(40), rng=0),
    "jackknife": lambda n: ak.jackknife(MODEL, "A", n(1), folds=n(3)),
    "cross_validated_scores": lambda n: ak.cross_validated_scores(MODEL, "A", n(1), folds=n(3)),
    "cross_validate": lambda n: ak.cross_validate(
        ak.anova_pls(MODEL, "A", n(2)), folds=n(3), n_permutations=n(9), rng=0
    ),
    "partial_rda": lambda n: ak.partial_rda(MODEL, "A", n(1)),
    "pc_anova": lambda n: ak.pc_anova(MODEL, n(2)),
    "pcoa": lambda n: ak.pcoa(Y, n_components=n(2)),
    "gasca": lambda n: ak.gasca(MODEL, "A", n(1), threshold=0.3, min_size=n(2)),
    "parafasca": lambda n: ak.parafasca(MODEL, "A:B", n(1), n_starts=n(2), rng=0),
    "prc": lambda n: ak.prc(
        Y,
        DESIGN,
        treatment="A",
        time="B",
        independent=True,
        n_components=n(1),
        n_permutations=n(9),
        rng=0,
    ),
    "smart": lambda n: ak.smart(Y, DESIGN, treatment="A", time="B", n_components=n(1)),
    "msca": lambda n: ak.msca(Y, DESIGN, subject="A", n_between=n(1), n_within=n(1)),
    "gllr_test": lambda n: ak.gllr_test(
        ak.limm_pca(Y, "A + (1|B)", DESIGN, n_components=n(2)), n_resamples=n(9), rng=0
    ),
    "power_curve": lambda n: ak.power_curve(
        "A",
        DESIGN,
        effects={"A": 1},
        replicates=[n(3)],
        n_variables=n(4),
        n_repetitions=n(2),
        n_permutations=n(19),
        rng=0,
    ),
    "multilevel_anova": lambda n: ak.multilevel_anova(
        Y[:, 0], "A", DESIGN, n_chains=n(2), n_draws=n(20), max_thinning=n(1), rng=0
    ),
}


@pytest.mark.filterwarnings("ignore:The chains of:RuntimeWarning")
@pytest.mark.parametrize("name", CALLS)
def test_a_whole_float_gives_what_the_int_gives(name):
    assert str(CALLS[name](float)) == str(CALLS[name](int))


@pytest.mark.parametrize("value", [1e4, np.float32(1e4), np.int16(10_000)])
def test_a_count_comes_back_as_an_int(value):
    assert repr(check_count("n", value)) == "10000"


@pytest.mark.parametrize("value", [2.5, np.inf, np.nan, 0.0, True, "3", None])
def test_anything_else_is_refused(value):
    with pytest.raises(ValueError, match="whole number"):
        check_count("n", value)


def test_simulations_steps_and_plots_take_whole_floats():
    data = ak.datasets.simulate("A", {"A": 3.0}, n_variables=20.0, replicates=4.0, rng=0)
    steps = [ak.preprocess.SavitzkyGolay(5.0, 2.0, 1.0), ak.preprocess.Baseline(1.0, 2.0)]
    sca = ak.asca(data.responses, "A", data.design, preprocess=steps).sca("A")
    assert ak.viz.scores(sca, components=[2.0, 1.0]).get_xlabel().startswith("PC2")
    assert len(ak.viz.loadings(sca, top=3.0, components=1.0).patches) == 3
