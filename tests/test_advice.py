"""Errors of the follow-up, planning and multivariate calls: each named cure is carried out."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.bayes import Flat, HalfT, StudentT
from ascakit.preprocess import WithinLevels
from small_models import factorial

pytestmark = pytest.mark.filterwarnings("ignore:The chains of:RuntimeWarning")

TABLE = factorial(2, A=3, B=2, S=4).assign(run=lambda d: np.arange(len(d)) * 7 % 48)
Y = pd.DataFrame(np.random.default_rng(0).normal(size=(48, 4)))
WIDE = np.random.default_rng(1).normal(size=(48, 60))
GAPPY = Y.mask(np.eye(48, 4) * [1, 0, 0, 0] == 1)
CELL_MEANS = Y.groupby(TABLE["A"]).transform("mean")
ONCE = TABLE.drop_duplicates(["A", "B"]).index
HOLE = TABLE.index[8:]
CROSSED = "A * B * S"


def fit(formula="A * B", y=Y, table=TABLE, rows=slice(None), **options):
    return ak.asca(pd.DataFrame(y).loc[rows], formula, table.loc[rows], **options)


def multilevel(formula="A * B", y=Y[0], rows=slice(None), **options):
    options = {"n_chains": 2, "n_draws": 20, "max_thinning": 1, "rng": 0} | options
    return ak.multilevel_anova(y.loc[rows], formula, TABLE.loc[rows], **options)


pairwise = partial(ak.pairwise, n_permutations=99, rng=0)
permutation_test = partial(ak.permutation_test, n_permutations=99, rng=0)
manova = partial(ak.manova, n_permutations=99, rng=0)
vasca = partial(ak.vasca, n_permutations=99, rng=0)
permanova = partial(ak.permanova, Y.abs(), "A", TABLE, "braycurtis", n_permutations=9)
power = partial(ak.power_curve, replicates=[2], n_repetitions=2, n_permutations=19, rng=0)
incomplete = partial(fit, y=GAPPY, missing="impute")
centred = partial(fit, preprocess=WithinLevels("A"))
quasi = partial(fit, CROSSED, random=["B", "S"])
lsd = partial(pairwise, method="lsd")


def drift(run):
    return ak.diagnose(fit(table=TABLE.assign(run=run)), order="run")


# The words of the cure, the call that is refused, and a call for each cure.
CASES = {
    "Convert it with pd.to_numeric": (
        lambda: drift(TABLE["run"].astype(str)),
        lambda: drift(pd.to_numeric(TABLE["run"].astype(str))),
        lambda: drift(pd.to_datetime("20" + (10 + TABLE["run"]).astype(str) + "-01-01")),
    ),
    "Fill it in": (
        lambda: drift(TABLE["run"].mask(TABLE["run"] == 0)),
        lambda: drift(TABLE["run"].mask(TABLE["run"] == 0).fillna(0)),
    ),
    "needs method='lsd' or 'hsd'": (
        lambda: pairwise(fit(), "A", variable=0),
        lambda: lsd(fit(), "A", variable=0),
        lambda: pairwise(fit(), "A", method="hsd", variable=0),
    ),
    "Leave out method=, variable= and component=": (
        lambda: pairwise(permanova(), "A", variable=0),
        lambda: pairwise(permanova(), "A"),
    ),
    "either variable= or component=": (
        lambda: lsd(fit(), "A"),
        lambda: lsd(fit(), "A", variable=0),
        lambda: lsd(fit(), "A", component=1),
    ),
    "Put them in the formula": (
        lambda: lsd(fit(), "A", variable=0, blocks="S"),
        lambda: lsd(fit("A * B + S"), "A", variable=0),
    ),
    "Leave out adjust=, or use 'lsd'": (
        lambda: pairwise(fit(), "A", method="hsd", variable=0, adjust="fdr_bh"),
        lambda: pairwise(fit(), "A", method="hsd", variable=0),
        lambda: lsd(fit(), "A", variable=0, adjust="fdr_bh"),
    ),
    "distort a test on a component. Use variable=": (
        lambda: lsd(incomplete(), "A", component=1),
        lambda: lsd(incomplete(), "A", variable=0),
        lambda: pairwise(incomplete(), "A"),
    ),
    "standard deviation. Use variable=": (
        lambda: lsd(fit(scale="range"), "A", component=1),
        lambda: lsd(fit(scale="range"), "A", variable=0),
        lambda: pairwise(fit(scale="range"), "A"),
    ),
    "more than one error term. Use variable=": (
        lambda: lsd(quasi(), "A", component=1),
        lambda: lsd(quasi(), "A", variable=1),
        lambda: pairwise(quasi(), "A"),
    ),
    "or n_permutations=300": (
        lambda: pairwise(fit(), "A:B", method="hsd", component=1, n_permutations=9),
        lambda: pairwise(fit(), "A:B", method="hsd", component=1, n_permutations=300),
        lambda: pairwise(fit(), "A:B", method="hsd", variable=0, n_permutations=9),
    ),
    "Fit the model without WithinLevels": (
        lambda: pairwise(centred(), "A"),
        lambda: pairwise(fit(), "A"),
    ),
    "without WithinLevels": (
        lambda: ak.anova(centred()).contrast("A", [1, -1, 0]),
        lambda: ak.anova(fit()).contrast("A", [1, -1, 0]),
    ),
    "replicates them. Add replicates, or leave the highest interaction out": (
        lambda: lsd(fit(rows=ONCE), "A", variable=0),
        lambda: lsd(fit("A + B", rows=ONCE), "A", variable=0),
    ),
    "F-test. Add replicates, or leave the highest interaction out": (
        lambda: ak.anova(fit(rows=ONCE)),
        lambda: ak.anova(fit("A + B", rows=ONCE)),
    ),
    "make that factor fixed": (
        lambda: pairwise(fit("A + (1|S)"), "S"),
        lambda: pairwise(fit("A + S", fixed="S"), "S"),
        lambda: pairwise(fit("A/S", fixed="S"), "A:S"),
    ),
    "Name a factor": (
        lambda: pairwise(fit("A + run", covariates="run"), "run"),
        lambda: pairwise(fit("A + run", covariates="run"), "A"),
    ),
    "Name another fixed factor": (
        lambda: pairwise(fit("A * B + (1|S)"), "A", by="S"),
        lambda: pairwise(fit("A * B + (1|S)"), "A", by="B"),
    ),
    "use 1, -1/3, -1/3, -1/3": (
        lambda: ak.anova(fit("S")).contrast("S", [1, -1, -1, -1]),
        lambda: ak.anova(fit("S")).contrast("S", [1, -1 / 3, -1 / 3, -1 / 3]),
    ),
    "variable=0": (lambda: ak.anova(fit()).table(), lambda: ak.anova(fit()).table(variable=0)),
    "Fit the complete variables alone, or use anova": (
        lambda: vasca(incomplete(), "A"),
        lambda: vasca(incomplete(y=GAPPY.dropna(axis=1)), "A"),
        lambda: ak.anova(incomplete()),
    ),
    "exchangeable units. Use anova": (
        lambda: vasca(quasi(), "A"),
        lambda: ak.anova(quasi()),
        lambda: vasca(fit(CROSSED, random="S", fixed="B"), "A"),
    ),
    "matrix stands for. Use permutation_test": (
        lambda: manova(quasi(), terms="A"),
        lambda: permutation_test(quasi(), terms="A"),
        lambda: manova(fit(CROSSED, random="S", fixed="B"), terms="A"),
    ),
    "Use fewer variables": (
        lambda: manova(fit(y=WIDE)),
        lambda: manova(fit(y=WIDE[:, :40])),
        lambda: manova(fit(y=WIDE), shrinkage="auto"),
    ),
    "zero in every variable. Use permutation_test": (
        lambda: manova(fit("A", CELL_MEANS)),
        lambda: permutation_test(fit("A", CELL_MEANS)),
    ),
    "drop them, or use permutation_test": (
        lambda: manova(incomplete()),
        lambda: manova(incomplete(rows=TABLE.index[1:])),
        lambda: permutation_test(incomplete()),
    ),
    "Use method='auto'": (
        lambda: manova(fit(), 0.5, method="f"),
        lambda: manova(fit(), 0.5, method="auto"),
    ),
    "Use the table's p-values": (
        lambda: manova(fit(), 0.5).approximations,
        lambda: manova(fit(), 0.5).table["p_value"],
    ),
    "Drop those samples": (
        lambda: multilevel(y=GAPPY[0]),
        lambda: multilevel(y=GAPPY[0], rows=TABLE.index[1:]),
    ),
    "do not vary. Drop them": (lambda: multilevel(y=Y.assign(c=1)), lambda: multilevel(y=Y)),
    "pass augmented_scores": (
        lambda: multilevel(y=fit().sca("A").scores),
        lambda: multilevel(y=fit().sca("A").augmented_scores),
    ),
    "such as HalfT": (
        lambda: multilevel(priors={"B": Flat()}),
        lambda: multilevel(priors={"B": HalfT()}),
    ),
    "a dict by term": (
        lambda: multilevel(priors="flat"),
        lambda: multilevel(priors={"A": HalfT(3, 2.5)}),
    ),
    "must be a StudentT": (
        lambda: multilevel(priors={"Intercept": HalfT()}),
        lambda: multilevel(priors={"Intercept": StudentT()}),
    ),
    "means of the factors .'A', 'B'. together": (
        lambda: multilevel(rows=HOLE).means("A"),
        lambda: multilevel(rows=HOLE).means(["A", "B"]),
    ),
    "Fit its complete variables or samples": (
        lambda: power(incomplete()),
        lambda: power(incomplete(y=GAPPY.dropna(axis=1))),
        lambda: power(incomplete(rows=TABLE.index[1:])),
        lambda: power("A * B", TABLE, effects={"A": 0.3}),
    ),
    "as in effects=": (
        lambda: power("A * B", TABLE),
        lambda: power("A * B", TABLE, effects={"A": 0.3}),
        lambda: power(fit()),
    ),
    "Leave that out": (lambda: power(fit(), n_variables=9), lambda: power(fit())),
    "Say with unit=": (
        lambda: power(fit("A + (1|B) + (1|S)")),
        lambda: power(fit("A + (1|B) + (1|S)"), unit="S"),
    ),
    "Choose from 'S', 'Residuals'": (
        lambda: power(fit("A + (1|S)"), unit="A"),
        lambda: power(fit("A + (1|S)"), unit="S"),
        lambda: power(fit("A + (1|S)"), unit="Residuals"),
    ),
    "the other one value or none": (
        lambda: power(fit(), replicates=[2, 3], effect_scales=[1, 2]),
        lambda: power(fit(), replicates=[2, 3], effect_scales=2),
        lambda: power(fit(), replicates=None, effect_scales=[1, 2]),
    ),
}


@pytest.mark.parametrize("words", CASES)
def test_the_cure_works(words):
    refused, *cures = CASES[words]
    with pytest.raises((ValueError, TypeError), match=words):
        refused()
    for cure in cures:
        assert str(cure())
