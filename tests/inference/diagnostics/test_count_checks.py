"""What diagnose says about counts in a linear model."""

import numpy as np

import ascakit as ak

DESIGN = {"A": list("ab" * 10)}


def findings(values, **options):
    table = ak.diagnose(ak.asca(values, "A", DESIGN, **options)).table.set_index("check")
    return {
        check: table["finding"][check] for check in ("depth", "sparsity") if check in table.index
    }


def counts(means):
    return np.random.default_rng(0).poisson(np.reshape(means, (-1, 1)), (20, 40))


def test_unequal_depth_is_found_unless_it_was_normalised():
    unequal = counts(np.geomspace(30, 150, 20))
    assert 'preprocess=["tmm", "logcpm"], weights="voom"' in findings(unequal)["depth"]
    assert findings(unequal, preprocess="log")["depth"]
    assert findings(unequal, preprocess="sum") == {"depth": ""}
    assert findings(unequal, preprocess=["tmm", "logcpm"]) == {"depth": ""}
    assert findings(counts(50)) == {"depth": ""}


def test_a_sparse_table_is_sent_to_glm_asca():
    assert "Use glm_asca," in findings(counts(0.7))["sparsity"]
    assert 'family="binomial"' in findings(1 * (counts(0.7) > 0))["sparsity"]
    assert not findings(counts(3))["sparsity"]


def test_measurements_are_not_taken_for_counts():
    assert findings(counts(np.geomspace(0.1, 3, 20)) * 0.37) == {}
