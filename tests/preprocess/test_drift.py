"""correct_drift."""

import numpy as np
import pandas as pd
import pytest

from ascakit.preprocess import correct_drift
from ascakit.preprocess.drift import _smooth

DESIGN = pd.DataFrame({"run": np.tile(np.arange(41), 2), "day": np.repeat(["a", "b"], 41)})
QC = (DESIGN["run"] % 4 == 0).to_numpy()
RUN, DAY = DESIGN[["run"]].to_numpy(), (DESIGN[["day"]] == "b").to_numpy()
NOISE = np.random.default_rng(0).normal(size=(82, 200))


def corrected(values, design=DESIGN, **options):
    return correct_drift(values, design, **{"qc": QC, "order": "run", "batch": "day"} | options)


@pytest.mark.parametrize("width", [np.inf, 6.0])
def test_the_smoother_is_a_weighted_line(width):
    times, logs = np.arange(0.0, 30, 3), NOISE[:10, :1].copy()
    logs[4] = np.nan
    seen = ~np.isnan(logs[:, 0]) & (times != 9)
    weights = np.exp(-0.25 * ((times[seen] - 9) / width) ** 2)
    expected = np.polyval(np.polyfit(times[seen], logs[seen, 0], 1, w=weights), 9)
    assert _smooth(times, logs, np.array([9.0]), width, own=False).item() == pytest.approx(expected)


def test_steady_drift_and_steps_between_batches_go_exactly():
    truth = np.where(QC[:, None], 1, np.exp(NOISE[:, :3]))
    drifted = truth * np.exp(DAY + RUN * (0.02 - 0.03 * DAY))
    result = corrected(drifted)
    np.testing.assert_allclose(result, truth * np.exp(np.median(np.log(drifted[QC]))))
    before = 100 * drifted[QC, 0].std(ddof=1) / drifted[QC, 0].mean()
    assert result.attrs["rsd_before"] == pytest.approx(before)
    assert "0.0% after" in repr(result)


def test_the_reported_rsd_is_that_of_new_samples():
    result = corrected(np.exp(0.05 * NOISE + 0.4 * np.sin(RUN / 7) + DAY))
    fresh = (100 * result[~QC].std() / result[~QC].mean()).median()
    assert fresh < 8
    assert fresh <= result.attrs["rsd_after"] < 2 * fresh


def test_pure_noise_shows_no_gain():
    figures = corrected(np.exp(0.1 * NOISE)).attrs
    assert figures["rsd_before"] < figures["rsd_after"] < 1.25 * figures["rsd_before"]


def test_a_qc_has_no_part_in_its_own_correction():
    values = np.exp(0.1 * NOISE[:, :5])
    values[8] = 5  # above the median before and after
    changed = values.copy()
    changed[8] *= 3
    np.testing.assert_allclose(corrected(changed).iloc[8], 3 * corrected(values).iloc[8])


def test_row_order_and_logarithms_change_nothing():
    values = pd.DataFrame(np.exp(0.1 * NOISE[:, :9] + np.sin(RUN / 7)))
    shuffled = values.sample(frac=1, random_state=0)
    logs = corrected(np.log2(shuffled), qc=pd.Series(QC), log_base=2)
    np.testing.assert_allclose(2 ** logs.sort_index(), corrected(values))


def test_gaps_stay_and_what_no_qc_shows_is_named():
    values = np.exp(0.1 * NOISE[:, :3] + DAY)
    values[1, 0], values[2, 0], values[QC & DAY[:, 0], 1] = 0, np.nan, np.nan
    result = corrected(values)
    assert result.iloc[1, 0] == 0
    np.testing.assert_array_equal(result.isna(), np.isnan(values))
    np.testing.assert_array_equal(result.iloc[41:, 1], values[41:, 1])
    assert "30 values of 1 variable" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": None}, "same run order"),
        ({"order": "day"}, "must be a number"),
        ({"order": "rnu"}, "no column"),
        ({"qc": QC & ~DAY[:, 0]}, "'b' has 0 QC samples"),
        ({"log_base": True}, "above 1"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        corrected(np.exp(NOISE[:, :3]), **options)


def test_logarithms_must_be_declared():
    with pytest.raises(ValueError, match="log_base="):
        corrected(NOISE[:, :3])


def test_the_qcs_of_an_array_go_by_position_as_its_design_does():
    rows = np.random.default_rng(0).permutation(82)
    peaks, design = np.exp(NOISE[:, :3]), DESIGN.iloc[rows]
    options = {"order": "run", "batch": "day"}
    expected = correct_drift(peaks, DESIGN, qc=QC, **options)
    shuffled = correct_drift(peaks[rows], design, qc=design["run"] % 4 == 0, **options)
    np.testing.assert_allclose(shuffled, expected.iloc[rows])
