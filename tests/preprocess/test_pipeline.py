import numpy as np
import pytest

from ascakit.preprocess import Pipeline
from ascakit.preprocess.intake import read_tables
from design_cases import crossed, noise

SCALES = [(None, 0), ("pareto", 0.5), ("auto", 1)]


def fit(values, scale):
    responses, design = read_tables(values, "A", crossed(5, A=2))
    return responses, *Pipeline(scale=scale).fit(responses, design)


@pytest.mark.parametrize(("scale", "power"), SCALES)
def test_scaling_uses_the_sample_sd_and_carries_over_to_new_samples(scale, power):
    values = noise(10) * [1, 1e-8, 1e8] + [5, 0, 1e9]
    responses, fitted, result = fit(values, scale)
    expected = (values - values.mean(axis=0)) / values.std(axis=0, ddof=1) ** power
    np.testing.assert_allclose(result, expected, rtol=1e-10)
    np.testing.assert_allclose(fitted.apply(responses.take([3, 1])), expected[[3, 1]], rtol=1e-10)
    np.testing.assert_array_equal(responses.values, values)


@pytest.mark.parametrize("scale", ["pareto", "auto"])
@pytest.mark.parametrize("constant", [[0.0] * 10, [0.1] * 10, [0.3, 0.1 + 0.2] * 5])
def test_a_constant_variable_is_zero(scale, constant):
    np.testing.assert_array_equal(fit(np.array(constant), scale)[2], 0)


@pytest.mark.parametrize("options", [{"scale": "uv"}, {"scale": True}, {"steps": ["unheard of"]}])
def test_unknown_options_are_refused(options):
    with pytest.raises(ValueError, match=r"Choose from|no known step"):
        Pipeline(**options)
