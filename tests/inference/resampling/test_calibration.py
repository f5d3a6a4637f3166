"""A quick part of the calibration study: the scenarios that break other tests."""

from dataclasses import astuple
from itertools import product

import numpy as np
import pytest
from scipy import stats

import ascakit as ak
from calibration import measure
from calibration_scenarios import CONDITIONS, Scenario, pairs_of, scenarios
from small_studies import p_value
from small_study_scenarios import studies

RUNS = 200
# Three standard errors above 5%.
HIGHEST = 0.05 + 3 * np.sqrt(0.05 * 0.95 / RUNS)


def test_the_study_covers_every_pair_of_conditions():
    covered = set().union(*(pairs_of(astuple(scenario)) for scenario in scenarios()))
    assert covered == set().union(*map(pairs_of, product(*CONDITIONS.values())))


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("unbalanced", "unequal", tested=1),
        Scenario("one-sample cell", "unequal", others="large", tested=1),
        Scenario("covariate", "unequal", tested=1),
    ],
    ids=lambda scenario: scenario.design,
)
def test_auto_holds_its_level_where_permutation_fails(scenario):
    row = measure((0, scenario), RUNS, 0, ["auto", "marginalized"], 0)
    assert row["level_auto"] < HIGHEST
    assert row["level_marginalized"] > 0.5


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("repeated measures", "unequal", 1000, ss_type=2),
        Scenario("repeated measures", "unequal", ss_type=2, tested=1),
        Scenario("repeated measures", "autocorrelated", others="large", tested=1),
        Scenario("split plot", "unequal", 1000, scale="auto"),
    ],
    ids=["between", "within", "autocorrelation", "scaling"],
)
def test_auto_holds_its_level_with_subjects(scenario):
    assert 0.005 < measure((0, scenario), RUNS, 0, ["auto"], 0)["level_auto"] < HIGHEST


@pytest.mark.parametrize(
    "scenario",
    [Scenario("unbalanced", others="large", tested=1), Scenario("covariate", tested=1)],
    ids=["beside large effects", "high leverage"],
)
def test_auto_keeps_most_of_the_power(scenario):
    row = measure((0, scenario), 100, 100, ["auto", "rotation"], 0)
    assert row["power_auto"] > 0.8 * row["power_rotation"] > 0.4


@pytest.mark.parametrize(
    ("design", "noise"),
    [
        ("2 x 4, cells of 2", "1 variable"),
        ("2 + 2", "300 variables"),
        ("3 + 3", "300 variables"),
        ("2 x 3, cells of 1 to 5", "1 variable"),
    ],
)
def test_auto_is_exact_for_few_normal_replicates(design, noise):
    study = next(s for s in studies() if (s.layout.name, s.noise) == (design, noise))
    rng, table = np.random.default_rng(0), study.layout.table
    found = np.array([p_value(study, study.draw(table, rng), run) for run in range(400)])
    assert stats.kstest(found - rng.random(400) / 200, "uniform").pvalue > 0.01
    assert np.mean(found <= 0.05) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 400)


def test_a_quasi_f_can_be_significant_with_few_levels():
    table = ak.datasets.factorial({"A": 2, "R": 10, "S": 4})
    design = ak.Design("A + (1|R) + (1|S) + (1|A:R) + (1|A:S)", table)
    data = ak.datasets.simulate(design, effects={"A": 1}, rng=0)
    assert (
        ak.permutation_test(ak.asca(data.responses, design), terms="A", rng=0).p_values["A"] < 0.01
    )
