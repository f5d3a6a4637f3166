"""The direct refit gives the loadings of the whole one, and leaves to it what that refuses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.uncertainty.refitting import Refits
from ascakit.inference.uncertainty.sampling_units import SamplingUnits

TRIAL = "group * time + (1|subject)"
BASELINE = {"baseline": {"time": 0}, "equal_baseline": "group", "scale": "baseline"}


def trial(visits):
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(len(visits)), visits)
    design = pd.DataFrame({"subject": subject, "group": subject % 2, "number": subject // 2})
    design["time"] = design.groupby("subject").cumcount()
    design["age"] = rng.normal(50, 10, len(visits))[subject]
    between = rng.normal(size=(len(visits), 6))[subject] * [0, 0, 1, 1, 3, 100]
    return np.exp(0.01 * (rng.normal(size=between.shape) + between)), design


def outcomes(refits, draws):
    for draw in draws:
        try:
            yield refits.aligned(*draw)
        except ValueError as error:
            yield str(error)


def compared(model, term):
    """Check 15 draws and a left-out unit. Count the direct refits, and the refused ones."""
    refits, rng = Refits.of(model, model.sca(term, 2)), np.random.default_rng(0)
    units = SamplingUnits.of(model.design, model.design.resolve(term))
    draws = [*(units.resample(rng) for _ in range(15)), (np.flatnonzero(units.of_sample), {})]
    expected = [*outcomes(replace(refits, direct=None), draws)]
    for one, other in zip(outcomes(refits, draws), expected, strict=True):
        if isinstance(other, str):
            assert one == other
        else:
            np.testing.assert_allclose(one, other, atol=1e-9)
    direct = sum(refits.direct.loadings(*draw, 2) is not None for draw in draws)
    return direct, sum(isinstance(outcome, str) for outcome in expected)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (TRIAL, BASELINE),
        (TRIAL, {"scale": "residual", "reml": False}),
        (TRIAL, {"preprocess": ["pqn", "log"], "coding": "reference", "center_effects": True}),
        ("group * time + age + (1|group:number)", {"scale": "auto", "covariates": "age"}),
    ],
)
def test_the_same_loadings(formula, options):
    responses, design = trial([3, 3, 3, 3, 3, 3, 2, 1] * 3)
    model = ak.rm_asca(responses, formula, design, **options)
    assert compared(model, "time + group:time") == (16, 0)


@pytest.mark.parametrize("options", [{}, BASELINE])
def test_the_same_draws_are_refused(options):
    responses, design = trial([3, 3, 2, 2, 2, 2, 1, 1])
    direct, refused = compared(ak.rm_asca(responses, TRIAL, design, **options), "time + group:time")
    assert direct > 0
    assert refused > 0


def test_a_variable_that_is_constant_in_some_draws():
    responses, design = trial([3] * 12)
    responses[1:, 0] = 1
    direct, refused = compared(ak.rm_asca(responses, TRIAL, design), "time")
    assert 0 < direct < 16
    assert refused == 0


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (TRIAL, {"coding": "weighted"}),
        ("time * age + (1|subject)", {"covariates": "age"}),
        ("time + (time|subject)", {}),
    ],
)
def test_other_models_are_refitted_whole(formula, options):
    responses, design = trial([4] * 12)
    model = ak.rm_asca(responses, formula, design, **options)
    assert Refits.of(model, model.sca("time", 2)).direct is None
