"""One small result of every kind that can be saved, and an exact comparison of two results."""

from importlib.util import find_spec
from inspect import isroutine

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit import preprocess as pp
from ascakit.inference import bayes
from small_models import factorial

DRAWS = {"n_permutations": 49, "rng": 0}
SUBJECTS = "A * B + (1|S)"


def study():
    """Return positive responses of eight subjects at three visits, and their design."""
    rng, table = np.random.default_rng(0), factorial(1, A=2, S=4, B=3)
    table["S"], table["day"] = table["A"] + table["S"], pd.factorize(table["B"])[0] * 7.0
    table["dose"] = rng.uniform(1, 9, 24)
    table["B"] = pd.Categorical(table["B"], ["b2", "b0", "b1"], ordered=True)
    table["taken"] = pd.Timestamp("2024-03-30", tz="Europe/Oslo") + pd.to_timedelta(table.day, "D")
    table.index = pd.Index([f"prøve {i}" for i in range(24)], name="sample")
    values = 20 + rng.normal(size=(24, 4)) + rng.normal(size=(8, 4)).repeat(3, axis=0)
    values[:, :2] += table[["day"]].to_numpy() / 4
    return pd.DataFrame(values, table.index, ["λ", "β", "=δ", "12"]), table


def models():
    Y, table = study()
    rng = np.random.default_rng(1)
    lost = Y.mask(np.arange(Y.size).reshape(Y.shape) % 23 == 4)
    counts = rng.negative_binomial(8, 0.2, (24, 10))
    spectra = pd.DataFrame(np.hanning(12) * 9 + rng.uniform(1, 2, (24, 12)), table.index)
    shaping = [pp.Baseline(1, 5), pp.SavitzkyGolay(5), "msc", pp.EMSC(1), pp.Ranges([(0, 8)])]
    normalising = [pp.PQN(Y[:3]), "median", "sum", pp.InternalStandard("λ"), pp.Sqrt(1)]
    scalings = [pp.Range(variables=["β"]), pp.ReferenceSD({"A": "a0"}), "residual"]
    blocks = pp.Blocks({"one": ["λ", "β"], "two": ["=δ", "12"]})
    return {
        "asca": ak.asca(Y, SUBJECTS, table, scale=pp.Auto()),
        "curve": ak.asca(
            Y, "A + cr(dose, df=3) + I(day**2) + day", table, covariates="day", ss_type=1
        ),
        "rebalanced": ak.rebalanced_asca(Y[1:], "A * B", table[1:], preprocess="log"),
        "imputed": ak.asca(lost, "A * B", table, missing="impute", scale=["pareto"], ss_type=2),
        "censored": ak.asca(Y.mask(Y < 19), "A + B", table, missing="censored", limit=19),
        "weighted": ak.asca(Y, "A * B", table, weights=1 + np.arange(24) % 4, coding="reference"),
        "voom": ak.asca(counts, "A + B", table, preprocess=["tmm", "logcpm"], weights="voom"),
        "glm": ak.glm_asca(counts[:, :4], "A + B", table, offset="depth"),
        "rm_asca": ak.rm_asca(lost, SUBJECTS, table, baseline={"B": "b0"}, equal_baseline="A"),
        "slopes": ak.rm_asca(Y, "A + day + (day|S)", table, covariates="day"),
        "limm_pca": ak.limm_pca(Y, SUBJECTS, table, n_components=2),
        "spectra": ak.asca(spectra, "A", table, preprocess=[*shaping, "snv"]),
        "normalised": ak.asca(Y, "A", table, preprocess=normalising, scale=scalings),
        "transformed": ak.asca(
            Y, "A", table, preprocess=["boxcox", "glog", "yeojohnson"], scale=blocks
        ),
        "ranked": ak.asca(
            counts[:, :4], "A", table, preprocess=["tmm", "clr", "rank", pp.WithinLevels("B")]
        ),
    }


def follow_ups(fitted):
    model = fitted["asca"]
    return {
        "sca": model.sca("B"),
        "test": ak.permutation_test(model, **DRAWS),
        "glm test": ak.permutation_test(fitted["glm"], **DRAWS),
        "anova": ak.anova(model, "max_t", True, **DRAWS),
        "weighted anova": ak.anova(fitted["weighted"]),
        "censored anova": ak.anova(fitted["censored"]),
        "mixed anova": ak.anova(fitted["limm_pca"]),
        "glm anova": ak.anova(fitted["glm"], **DRAWS),
        "pairwise": ak.pairwise(model, "B", **DRAWS),
        "contrast": ak.contrast_test(model, "B", "linear", **DRAWS),
        "regions": ak.regions(model, "B", **DRAWS),
        "sets": ak.set_test(model, "B", {"first": ["λ", "β"]}, **DRAWS),
        "vasca": ak.vasca(model, "B", **DRAWS),
        "gllr": ak.gllr_test(fitted["limm_pca"], terms="B", n_resamples=19, rng=0),
        "sizes": ak.effect_sizes(model),
        "bootstrap": ak.bootstrap(model, "B", n_resamples=20, rng=0),
        "jackknife": ak.jackknife(model, "B"),
        "scores": ak.cross_validated_scores(model, "B"),
        "diagnosis": ak.diagnose(model),
        "contributions": ak.contributions(model, "prøve 3"),
        "power": ak.power_curve(model, n_repetitions=2, effect_scales=[1], **DRAWS),
        "intervals": ak.mean_intervals(model, "B", "λ"),
    }


def relatives(fitted):
    (Y, table), model = study(), fitted["asca"]
    repeats = Y.iloc[[0, 0, 1, 1, 2, 2]] + np.random.default_rng(2).normal(size=(6, 4))
    priors = {
        "A": bayes.HalfT(3, 1),
        "B": bayes.Gamma(2, 1),
        "A:B": bayes.InvChiSquare(2, 1),
        "Residuals": bayes.Flat(),
    }
    results = {
        "permanova": ak.permanova(
            Y, "A + B", table, "braycurtis", blocks="taken", terms="A", **DRAWS
        ),
        "euclidean": ak.permanova(Y, "A + B", table, **DRAWS),
        "anosim": ak.anosim(Y, "B", table, **DRAWS),
        "dispersion": ak.dispersion(Y, "B", table, **DRAWS),
        "pca": ak.pca(Y, table, 2),
        "pcoa": ak.pcoa(Y, n_components=2),
        "apca": ak.apca(model, "B", n_components=2),
        "pc_anova": ak.pc_anova(model, 2),
        "msca": ak.msca(Y, table, subject="S", n_between=1, n_within=1),
        "rep_asca": ak.rep_asca(Y, "A", table, repeats=repeats, reduce=1),
        "gasca": ak.gasca(model, "B", groups=[["λ", "β"]]),
        "partial_rda": ak.partial_rda(model, "B"),
        "prc": ak.prc(Y, table, treatment="A", time="B", subject="S", **DRAWS),
        "smart": ak.smart(Y, table, treatment="A", time="B", subject="S"),
        "anova_pls": ak.anova_pls(model, "B", 2),
        "cross_validate": ak.cross_validate(model.sca("B"), 3, rng=0),
        "manova": ak.manova(model, "auto", **DRAWS),
        "multilevel": ak.multilevel_anova(
            Y["λ"], "A * B", table, priors=priors, n_chains=4, n_draws=200, rng=0
        ),
    }
    if find_spec("tensorly"):
        results["parafasca"] = ak.parafasca(model, "A:B", 1, rng=0)
    return results


def everything():
    fitted = models()
    return fitted | follow_ups(fitted) | relatives(fitted)


def public_attributes(result):
    """Return the public attributes of a result; of one that is refused, the error's text."""
    found = {}
    for name in (name for name in dir(result) if not name.startswith("_")):
        try:
            found[name] = getattr(result, name)
        except (ValueError, TypeError, AssertionError) as error:
            found[name] = str(error)
    return {name: value for name, value in found.items() if not isroutine(value)}


def assert_identical(ours, theirs, where="result", seen=None):
    """Compare types, labels and every digit, through all public attributes."""
    seen = {} if seen is None else seen
    assert type(ours) is type(theirs), where
    exactly = {"check_exact": True, "obj": where}
    if isinstance(ours, pd.DataFrame):
        types = {"check_index_type": True, "check_column_type": True}
        pd.testing.assert_frame_equal(ours, theirs, **types, **exactly)
        assert ours.attrs == theirs.attrs, where
    elif isinstance(ours, pd.Series):
        pd.testing.assert_series_equal(ours, theirs, check_index_type=True, **exactly)
    elif isinstance(ours, pd.Index):
        pd.testing.assert_index_equal(ours, theirs, exact=True, **exactly)
        assert repr(ours.tolist()) == repr(theirs.tolist()), where
    elif isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, where, strict=True)
    elif isinstance(ours, dict):
        assert list(ours) == list(theirs), where
        for key, value in ours.items():
            assert_identical(value, theirs[key], f"{where}[{key!r}]", seen)
    elif isinstance(ours, list | tuple):
        for place, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_identical(*pair, f"{where}[{place}]", seen)
    elif not type(ours).__module__.startswith("ascakit"):
        assert repr(ours) == repr(theirs) or ours == theirs, where
    elif id(ours) not in seen and len(where.split(".")) < 4:
        seen[id(ours)] = ours
        if hasattr(ours, "_sections"):
            assert repr(ours) == repr(theirs), where
        others = public_attributes(theirs)
        for name, value in public_attributes(ours).items():
            assert_identical(value, others[name], f"{where}.{name}", seen)
