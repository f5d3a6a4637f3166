"""ANOVA-PLS and its validation, against R, scikit-learn and plain refits."""

import pickle
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import ascakit as ak
from ascakit import _structured
from reference_cases import reference_case


def crossed(levels=(3, 2), replicates=4, width=12, seed=0, drop=()):
    rows = [(f"a{a}", f"b{b}") for a, b, _ in np.ndindex(*levels, replicates)]
    design = pd.DataFrame(rows, columns=["A", "B"]).drop(index=list(drop)).reset_index(drop=True)
    return np.random.default_rng(seed).normal(size=(len(design), width)), design


def effect(column, width, seed=9):
    codes = pd.factorize(column)[0]
    return np.random.default_rng(seed).normal(size=(codes.max() + 1, width))[codes]


def subjects(seed=0, width=15):
    rows = [(f"g{s % 2}", f"s{s}", f"t{t}") for s, t in np.ndindex(10, 3)]
    design = pd.DataFrame(rows, columns=["group", "subject", "time"])
    noise = np.random.default_rng(seed).normal(size=(30, width))
    return noise + 5 * effect(design["subject"], width, seed + 1000), design


def scikit_lda():
    # The default solver divides the pooled covariance by n in 1.9, but by n - classes in 1.6.
    return LinearDiscriminantAnalysis(solver="eigen")


def scikit_pls(model, term, count):
    target = model.effect(term).to_numpy()
    z = target + model.residuals.to_numpy()
    return PLSRegression(count, scale=False, tol=1e-22, max_iter=10_000).fit(z, target), z


@pytest.mark.parametrize("term", ["candy", "assessor", "candy:assessor"])
def test_it_agrees_with_r(term):
    case = reference_case("anova_pls_candies")
    pls = ak.anova_pls(ak.asca(case.responses, case.formula, case.design), term, 3)
    wanted = case.values[term]
    assert_allclose(pls.explained_variance_ratio, wanted["x_explained_variance_ratio"], 1e-10)
    assert_allclose(pls.effect_variance_ratio, wanted["y_explained_variance_ratio"], 1e-10)
    for a in (1, 2, 3):
        found, weight = pls.weights[f"PC{a}"], pd.Series(wanted[f"weight{a}"])
        assert_allclose(found * np.sign(found @ weight), weight[found.index], atol=1e-10)


@pytest.mark.parametrize("width", [6, 40])
def test_the_fit_agrees_with_scikit_learn(width):
    y, design = crossed(width=width, drop=[0, 1, 9])
    model = ak.asca(y, "A * B", design, scale="auto")
    pls, (other, z) = ak.anova_pls(model, "A", 4), scikit_pls(model, "A", 4)
    sign = np.sign((pls.weights * other.x_weights_).sum()).to_numpy()
    assert_allclose(pls.weights * sign, other.x_weights_, atol=1e-7)
    assert_allclose(pls.loadings * sign, other.x_loadings_, atol=1e-7)
    assert_allclose(pls.scores * sign, other.transform(z), atol=1e-7)
    gain = np.square(other.x_scores_).sum(axis=0) * np.square(other.y_loadings_).sum(axis=0)
    assert_allclose(pls.vip**2, width * other.x_weights_**2 @ gain / gain.sum(), atol=1e-7)

    pls, fresh = pickle.loads(pickle.dumps(pls)), y[::-1] + 0.3
    new = (fresh - y.mean(axis=0)) / y.std(axis=0, ddof=1) - model.coefficients.iloc[0].to_numpy()
    assert_allclose(pls.predict(fresh), other.predict(new), atol=1e-7)
    new -= model.effect("B").to_numpy()
    assert_allclose(pls.predict(fresh, design=design[["B"]]), other.predict(new), atol=1e-7)
    lda = scikit_lda().fit(other.transform(z), design["A"])
    assert list(pls.classify(fresh, design=design)) == list(lda.predict(other.transform(new)))
    assert_allclose(pls.discriminant.explained_variance_ratio, lda.explained_variance_ratio_, 1e-6)
    alike = np.corrcoef(pls.discriminant.scores.T, lda.transform(other.transform(z)).T)
    assert_allclose(np.abs(alike.diagonal(2)), 1)


def test_the_first_weight_is_the_first_asca_loading_and_vip_averages_one():
    y, design = crossed()
    model = ak.asca(y, "A * B", design)
    pls = ak.anova_pls(model, "B:A", 3)
    assert abs(pls.weights["PC1"] @ model.sca("A:B").loadings["PC1"]) == pytest.approx(1)
    assert (pls.vip**2).mean() == pytest.approx(1)


@pytest.mark.parametrize(
    ("term", "folds", "options"),
    [
        ("A", "loo", {}),
        ("A", 4, {"scale": "auto"}),
        ("A", "loo", {"scale": "pareto"}),
        ("B", 3, {"scale": "pareto", "preprocess": "snv"}),
        ("A", 3, {"scale": "residual", "coding": "weighted"}),
        ("A", 3, {"coding": "reference"}),
        ("A:B", 4, {"scale": "range"}),
    ],
)
def test_validation_equals_a_refit_loop(term, folds, options):
    y, design = crossed(width=30, drop=[0, 9])
    y += 0.4 * effect(design["A"], 30) + effect(design["B"], 30, 3)
    y[:, 0] = np.arange(len(y)) == 3  # constant in one fold's training rows
    y[:, 0] += options.get("scale") == "residual" and y[:, 1] ** 2
    model = ak.asca(y, "A * B", design, **options)
    checked = ak.cross_validate(ak.anova_pls(model, term, 3), folds)
    labels = design[term.split(":")].agg(":".join, axis=1).to_numpy(str)
    cells, press = (design["A"] + design["B"]).to_numpy(str), np.zeros(4)
    for number in checked.folds.unique():
        out = (checked.folds == number).to_numpy()
        fit = ak.asca(y[~out], "A * B", design[~out].reset_index(drop=True), **options)
        twins = [list(cells[~out]).index(cell) for cell in cells[out]]
        new = fit.preprocessing.apply(model.responses.take(np.flatnonzero(out)))
        new = new + fit.preprocessing.offset - fit.coefficients.iloc[0].to_numpy()
        if term != "A:B":
            new -= fit.effect("B" if term == "A" else "A").to_numpy()[twins]
        target = fit.effect(term).to_numpy()
        press[0] += np.square(target[twins] - target.mean(axis=0)).sum()
        for count in (1, 2, 3):
            pls, z = scikit_pls(fit, term, count)
            press[count] += np.square(target[twins] - pls.predict(new)).sum()
            lda = scikit_lda().fit(pls.transform(z), labels[~out])
            assert list(checked.predicted[count][out]) == list(lda.predict(pls.transform(new)))
    assert_allclose(checked.table["rmsep"], np.sqrt(press[1:] / y.size), 1e-6)
    assert_allclose(checked.table["q2"], 1 - press[1:] / press[0], atol=1e-6)
    pls, z = scikit_pls(model, term, 1)
    left = np.square(model.effect(term).to_numpy() - pls.predict(z)).sum()
    assert checked.table["q2_step"][2] == pytest.approx(1 - press[2] / left, abs=1e-5)
    assert_allclose(checked.confusion, pd.crosstab(labels, checked.predicted[3]))
    assert checked.table["accuracy"][3] == np.trace(checked.confusion) / len(y)


@pytest.mark.parametrize(
    "options",
    [{}, {"ss_type": 1}, {"ss_type": 2}, {"coding": "weighted"}, {"scale": "residual"}],
)
def test_a_left_out_label_does_not_change_its_prediction(options):
    y, design = crossed(drop=[5])
    for row in (0, 11, 20):
        found = []
        for level in ("a0", "a1", "a2"):
            changed = design.assign(A=design["A"].mask(design.index == row, level))
            model = ak.asca(y, "A * B", changed, **options)
            found.append(list(ak.cross_validate(ak.anova_pls(model, "A", 4)).predicted.loc[row]))
        assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_a_huge_other_effect_changes_nothing(ss_type):
    y, design = crossed(width=40, drop=[0, 9])
    plain, beside = (
        ak.cross_validate(ak.anova_pls(ak.asca(data, "B * A", design, ss_type=ss_type), "A", 3))
        for data in (y, y + 1e7 * effect(design["B"], 40))
    )
    assert_allclose(plain.table, beside.table, atol=1e-5)


@pytest.mark.parametrize("folds", ["loo", 3])
def test_a_left_out_outlier_does_not_drown_the_training_rows(monkeypatch, folds):
    y, design = crossed(width=40)
    y[3, 1], y[5] = 1e9, y[6]
    pls = ak.anova_pls(ak.asca(y, "A * B", design, scale="auto"), "A", 2)
    shared = ak.cross_validate(pls, folds)
    monkeypatch.setattr(
        import_module("ascakit.methods.validation.shortcuts"), "_needs_refits", lambda _: True
    )
    refitted = ak.cross_validate(pls, folds)
    assert shared.predicted.equals(refitted.predicted)
    assert_allclose(shared.table, refitted.table, 1e-5)


@pytest.mark.parametrize("term", ["A", "A:B"])
def test_noise_is_classified_no_better_than_chance(term):
    found = []
    for seed in range(25):
        y, design = crossed((2, 2), 5, 100, seed)
        checked = ak.cross_validate(ak.anova_pls(ak.asca(y, "A * B", design), term, 2))
        found.append(checked.table["accuracy"][2])
    assert np.mean(found) < 0.55


def test_diagonal_cells_of_a_two_by_two_are_one_class():
    y, design = crossed((2, 2), drop=[0])
    for coding in ("sum", "weighted"):
        classes = ak.anova_pls(ak.asca(y, "A * B", design, coding=coding), "A:B").classes
        assert list(classes.cat.categories) == ["a0:b0 or a1:b1", "a0:b1 or a1:b0"]


def test_subjects_are_left_out_whole_and_do_not_hide_a_within_effect():
    y, design = subjects()
    model = ak.asca(y + effect(design["time"], 15), "group * time + (1|subject)", design)
    group, time = (ak.cross_validate(ak.anova_pls(model, term)) for term in ("group", "time"))
    assert (group.folds.groupby(design["subject"]).nunique() == 1).all()
    assert group.folds.nunique() == 10
    assert time.table["accuracy"][2] > 0.9


@pytest.mark.parametrize("term", ["A", "A:B", "group"])
def test_the_test_holds_its_level_and_finds_an_effect(term):
    def p_value(seed, size):
        if term == "group":
            (y, design), formula = subjects(seed), "group * time + (1|subject)"
            y += 20 * effect(design["time"], 15) + 3 * size * effect(design["group"], 15)
        else:
            (y, design), formula = crossed((2, 2), 5, 15, seed), "A * B"
            same = design["A"].str[1] == design["B"].str[1]
            y += size * effect(design["A"] if term == "A" else same, 15)
            y += (20 if term == "A" else 2) * effect(design["B"], 15, 4)
        pls = ak.anova_pls(ak.asca(y, formula, design), term)
        return ak.cross_validate(pls, 5, n_permutations=39, rng=seed).table["p_q2"].min()

    null = np.array([p_value(seed, 0) for seed in range(30)])
    assert (null <= 0.05).sum() <= 5
    assert 0.33 < null.mean() < 0.67
    assert p_value(0, 3) == 1 / 40


def test_a_covariate_is_predicted_and_not_classified():
    y, design = crossed()
    design["x"] = np.random.default_rng(1).normal(size=len(y))
    pls = ak.anova_pls(ak.asca(y + 3 * design[["x"]].to_numpy(), "A + x", design), "x")
    checked = ak.cross_validate(pls, n_permutations=19, rng=0)
    assert checked.table["q2"].min() > 0.9
    assert checked.confusion is None
    assert checked.p_value == 0.05
    with pytest.raises(ValueError, match="no classes"):
        pls.classify(y)


def test_missing_values_are_filled_in_each_fold_and_not_tested():
    y, design = crossed(width=30)
    y += 2 * effect(design["A"], 30)
    y[np.random.default_rng(0).random(y.shape) < 0.05] = np.nan
    pls = ak.anova_pls(ak.asca(y, "A + B", design, missing="impute", scale="auto"), "A")
    assert ak.cross_validate(pls, 4).table["accuracy"][2] == 1
    with pytest.raises(ValueError, match="permutation_test"):
        ak.cross_validate(pls, 4, n_permutations=9)


def test_bad_requests_are_explained():
    y, design = crossed(width=3, drop=[0, 1, 2])
    model = ak.asca(y, "A * B", design)
    with pytest.raises(ValueError, match="has only 3 components"):
        ak.anova_pls(model, "A", 4)
    with pytest.raises(ValueError, match="does not fit without the samples 0"):
        ak.cross_validate(ak.anova_pls(model, "A"))
    with pytest.raises(TypeError, match="takes anova_pls"):
        ak.cross_validate(model)
    with pytest.raises(ValueError, match="No training sample has 'B'"):
        ak.anova_pls(model, "A").predict(y[:2], design={"B": ["b0", "b7"]})


@pytest.mark.parametrize("method", [ak.anova_pls, ak.apca])
def test_a_mixed_model_is_refused_by_name(method):
    y, design = subjects()
    with pytest.raises(TypeError, match=r"Pass model\.least_squares"):
        method(ak.rm_asca(y, "group * time + (1|subject)", design), "time")


def test_new_design_rows_are_matched_by_value():
    y, design = crossed()
    design = design.assign(B=design["B"].str[1].astype(int), x=np.linspace(0, 1, len(y)))
    pls = ak.anova_pls(ak.asca(y, "A + B", design), "A")
    assert pls.predict(y, design=design).equals(pls.predict(y, design={"B": 1.0 * design["B"]}))
    with pytest.raises(ValueError, match=r"effect of 'np.exp\(x\)' is not known"):
        ak.anova_pls(ak.asca(y, "A + np.exp(x)", design), "A").predict(y, design=design)


def test_many_subjects_give_what_plain_arrays_give(monkeypatch):
    def figures():
        y, design = subjects()
        model = ak.asca(y[1:], "group * time + (1|subject)", design[1:])
        pls, draws = ak.anova_pls(model, "time"), {"n_permutations": 19, "rng": 0}
        tables = [
            pls.predict(y, design=design),
            ak.cross_validate(pls, 5).table,
            ak.apca(model, "group", 1, **draws).table[["separation"]],
            ak.manova(model, "auto", terms="subject", **draws).table[["wilks", "p_value"]],
        ]
        return np.concatenate([table.to_numpy().ravel() for table in tables])

    plain = figures()
    monkeypatch.setattr(_structured, "_LEAST_SIZE", 2)
    monkeypatch.setattr(_structured, "_SIZE_PER_RANK", 0)
    assert_allclose(figures(), plain, atol=1e-8)


@pytest.mark.parametrize("n_subjects", [12, 155])
def test_a_fixed_level_that_a_fold_lacks_is_predicted_whatever_its_label(n_subjects):
    subject, time = np.divmod(np.arange(2, 3 * n_subjects), 3)  # the first subject is seen once
    responses = np.random.default_rng(0).normal(size=(len(time), 4)) + subject[:, None] % 3
    tables = []
    for labels in (subject, -subject):
        design = pd.DataFrame({"S": labels, "T": time})
        pls = ak.anova_pls(ak.asca(responses, "C(S) + C(T)", design), "C(T)", 2)
        tables.append(ak.cross_validate(pls, 4, rng=0).table)
    assert_allclose(*tables)
