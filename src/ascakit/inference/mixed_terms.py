"""Which permutation tests stand for the terms of a mixed model."""

from typing import Any

from ascakit._checks import listing
from ascakit._groups import constant_within
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.inference.resampling.choice import Scheme, choose
from ascakit.inference.resampling.hypothesis import Strata


def _ignores_slopes(model: MixedModel, scheme: Scheme) -> bool:
    """Tell whether a scheme moves samples that a random slope may have made dependent."""
    layout, hypothesis = model.layout, scheme.hypothesis
    if not layout.hidden_slopes or hypothesis.term.random:
        return False
    if scheme.form is not None and scheme.form.rows.clustered:
        return False
    sloped = (layout.random[name].codes for name in layout.hidden_slopes)
    return not all(constant_within(hypothesis.units.of_sample, codes) for codes in sloped)


def _test_with_slopes(model: MixedModel, schemes: list[Scheme]) -> str:
    """Name a test that allows for the slopes, and that this design can have."""
    unblocked = Strata.none(len(model.design))
    if not any(_ignores_slopes(model, choose(s.hypothesis, "robust", unblocked)) for s in schemes):
        return "Use method='robust', which allows for them."
    return (
        "The subjects are too few for the robust test, which allows for them. Use gllr_test on a "
        "limm_pca model or, if the slope is of one numeric column, name that in covariates=."
    )


def schemes_for_mixed(model: MixedModel, schemes: list[Scheme], terms: Any) -> list[Scheme]:
    """Drop the tests of terms that the model holds at zero, and refuse any that is not valid."""
    absent = model.layout.absent
    kept = [scheme for scheme in schemes if scheme.hypothesis.term.name not in absent]
    if not kept or (terms is not None and len(kept) < len(schemes)):
        raise ValueError(
            f"Equal baselines hold {listing(absent)} at zero. Every difference between the groups "
            "is in their interaction with time: test that."
        )
    if invalid := [s.hypothesis.term.name for s in kept if _ignores_slopes(model, s)]:
        raise ValueError(
            f"The test of {listing(dict.fromkeys(invalid))} would ignore the random slopes. "
            + _test_with_slopes(model, kept)
        )
    return kept
