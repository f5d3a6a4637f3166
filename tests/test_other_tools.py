"""The recipes of docs/other_tools.md, against vegan 2.6-4 on the bundled lipids."""

import numpy as np
import pytest
from scipy.spatial.distance import braycurtis, canberra

import ascakit as ak

LIPIDS = ak.datasets.load_nutrimouse("lipids")


@pytest.mark.parametrize(
    ("metric", "f"),
    [
        (lambda u, v: canberra(u, v) / np.count_nonzero((u != 0) | (v != 0)), 14.7420649891),
        (lambda u, v: 2 * braycurtis(u, v) / (1 + braycurtis(u, v)), 13.7882055956),
    ],
    ids=["canberra", "jaccard"],
)
def test_vegans_metrics_give_the_f_of_adonis2(metric, f):
    found = ak.permanova(LIPIDS.responses, "diet", LIPIDS.design, metric, n_permutations=9)
    assert found.table.loc["diet", "f"] == pytest.approx(f, rel=1e-10)


def test_dispersion_has_the_distances_of_betadisper_with_centroids():
    found = ak.dispersion(LIPIDS.responses, "diet", LIPIDS.design, "braycurtis", n_permutations=9)
    np.testing.assert_allclose(found.distances[:2], [0.140212730906, 0.111313246104], rtol=1e-10)
