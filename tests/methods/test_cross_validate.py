"""Cross-validated ASCA and APCA, against plain refits and scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

import ascakit as ak
from small_models import factorial

METHODS = {
    "ASCA": lambda model, term: model.sca(term, 2),
    "APCA": lambda model, term: ak.apca(model, term, n_components=3),
    "reduced": lambda model, term: ak.apca(model, term, 2, n_components=3),
}


def study(width, replicates=4, size=0.4, seed=0, drop=(0, 1, 9)):
    table = factorial(replicates, A=3, B=2).drop(index=list(drop)).reset_index(drop=True)
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(size=(3, width))[pd.factorize(table[name])[0]] for name in "AB")
    return rng.normal(size=a.shape) + size * a + b, table


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("fit", "term", "width", "folds", "options"),
    [
        (ak.asca, "A", 30, "loo", {"scale": "auto"}),
        (ak.asca, "A", 30, 4, {"coding": "reference"}),
        (ak.asca, "A:B", 30, 4, {"scale": "range"}),
        (ak.asca, "A", 5, "loo", {"scale": "pareto"}),  # tall, so by downdates
        (ak.rebalanced_asca, "A", 30, 4, {}),
    ],
)
def test_it_equals_a_refit_loop(method, fit, term, width, folds, options):
    y, table = study(width, 5)
    model = fit(y, "A * B", table, **options)
    checked = ak.cross_validate(METHODS[method](model, term), folds)
    labels = table[term.split(":")].agg(":".join, axis=1).to_numpy(str)
    cells, press = (table["A"] + table["B"]).to_numpy(str), np.zeros(len(checked.table) + 1)
    for number in checked.folds.unique():
        out = (checked.folds == number).to_numpy()
        trained = fit(y[~out], "A * B", table[~out].reset_index(drop=True), **options)
        twins = [list(cells[~out]).index(cell) for cell in cells[out]]
        new = trained.preprocessing.apply(model.responses.take(np.flatnonzero(out)))
        new = new + trained.preprocessing.offset - trained.coefficients.iloc[0].to_numpy()
        if term == "A":
            new -= trained.effect("B").to_numpy()[twins]
        target = trained.effect(term).to_numpy()
        press[0] += np.square(target[twins] - target.mean(axis=0)).sum()
        loadings = METHODS[method](trained, term).loadings.to_numpy()
        for count in checked.table.index:
            axes = loadings[:, :count]
            scores = (target + trained.residuals.to_numpy()) @ axes
            predicted = LinearRegression().fit(scores, target).predict(new @ axes)
            press[count] += np.square(target[twins] - predicted).sum()
            lda = LinearDiscriminantAnalysis(solver="eigen").fit(scores, labels[~out])
            assert list(checked.predicted[count][out]) == list(lda.predict(new @ axes))
    assert_allclose(checked.table["q2"], 1 - press[1:] / press[0], atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_a_left_out_label_does_not_change_its_prediction(method):
    y, table = study(20, size=0, drop=[5])
    for row in (0, 11, 20):
        found = set()
        for level in table["A"].unique():
            changed = table.assign(A=table["A"].mask(table.index == row, level))
            result = METHODS[method](ak.asca(y, "A * B", changed, scale="auto"), "A")
            found.add(tuple(ak.cross_validate(result).predicted.loc[row]))
        assert len(found) == 1


@pytest.mark.parametrize("method", METHODS)
def test_noise_is_classified_at_chance(method):
    def accuracy(seed):
        y, table = study(100, size=0, seed=seed, drop=[])
        result = METHODS[method](ak.asca(y, "A * B", table), "A")
        return ak.cross_validate(result, "auto").table["accuracy"].iloc[-1]

    assert np.mean([accuracy(seed) for seed in range(30)]) == pytest.approx(1 / 3, abs=0.06)


def test_one_component_of_asca_is_that_of_anova_pls():
    y, table = study(30, drop=[])
    model, draws = ak.asca(y, "A * B", table), {"n_permutations": 19, "rng": 0}
    asca = ak.cross_validate(pickle.loads(pickle.dumps(model.sca("B"))), **draws)
    pls = ak.cross_validate(ak.anova_pls(model, "B", 1), **draws)
    assert_allclose(asca.table, pls.table)
    assert_allclose(asca.null_distribution, pls.null_distribution)
    assert repr(asca).startswith("Cross-validated ASCA of B")


def test_components_without_classes_to_predict_are_refused():
    y, table = study(8)
    model = ak.asca(y, "A + (1|B)", table)
    with pytest.raises(ValueError, match="needs fixed terms"):
        ak.cross_validate(model.sca("Residuals"))
    with pytest.raises(ValueError, match="is random"):
        ak.cross_validate(model.sca("B"))
    with pytest.raises(TypeError, match=r"model\.sca\(term\) or apca"):
        ak.cross_validate(model)


def test_the_methods_are_drawn_side_by_side():
    y, table = study(12)
    model = ak.asca(y, "A * B", table)
    checked = [ak.cross_validate(method(model, "A"), 3) for method in METHODS.values()]
    ax = ak.viz.validation(checked)
    for line, one in zip(ax.lines, checked, strict=False):
        assert_allclose(line.get_ydata(), 100 * one.table["accuracy"])
    legend = ax.get_legend() or ax.figure.legends[0]
    assert [text.get_text() for text in legend.texts][:3] == ["ASCA", "APCA (2)", "APCA (3)"]
    with pytest.raises(ValueError, match="the same term"):
        ak.viz.validation([checked[0], ak.cross_validate(model.sca("B"), 3)])
