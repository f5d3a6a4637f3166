"""Terms that are eliminated together give the fit in which only one is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ascakit.factorize.mixed import MixedDesign, RandomTerm
from ascakit.factorize.mixed.nesting import JointTerm

RNG = np.random.default_rng(0)
SUBJECT, TIME = np.divmod(np.flatnonzero(RNG.random(30 * 6) < 0.8), 6)
LINE = np.column_stack([np.ones(len(TIME)), TIME])
PERIOD, BATCH = 3 * SUBJECT + TIME // 2, RNG.integers(5, size=len(TIME))


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize(
    ("terms", "joined"),
    [
        ([RandomTerm(SUBJECT, LINE, [0, 1])], [0, 1]),
        ([RandomTerm(PERIOD), RandomTerm(BATCH), RandomTerm(SUBJECT, LINE)], [0, 2]),
    ],
)
def test_joined_terms_change_nothing(terms, joined, reml, monkeypatch):
    rng = np.random.default_rng(1)
    Y = sum(rng.normal(size=(90, 4))[codes] for codes in (SUBJECT, PERIOD, BATCH))
    Y += rng.normal(size=Y.shape) + 0.5 * rng.normal(size=(30, 4))[SUBJECT] * TIME[:, None]
    Y[SUBJECT == 3] = Y[:5, 1] = np.nan
    chosen, cheapest = [], JointTerm.cheapest

    def recorded(*arguments):
        chosen.append(cheapest(*arguments))
        return chosen[-1]

    monkeypatch.setattr(JointTerm, "cheapest", recorded)
    found = MixedDesign(LINE, terms).fit(Y, reml=reml, covariance=True)
    monkeypatch.setattr(JointTerm, "cheapest", lambda terms, _: JointTerm(terms, [0], terms[0]))
    plain = MixedDesign(LINE, terms).fit(Y, reml=reml, covariance=True)
    assert [*chosen[0].places] == joined
    assert found.fitted.all()
    assert_allclose(found.log_likelihood, plain.log_likelihood, rtol=1e-12)
    for name in ("coefficients", "coefficient_covariance", "effective_dimensions"):
        assert_allclose(getattr(found, name), getattr(plain, name), rtol=1e-7, atol=1e-9)
    pairs = zip((*found.covariances, *found.blups), (*plain.covariances, *plain.blups), strict=True)
    for one, other in pairs:
        assert_allclose(one, other, rtol=1e-7, atol=1e-9)
