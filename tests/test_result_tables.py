"""The simulations' tables, from the scripts that write them to the pages that show them."""

import re
from pathlib import Path

import numpy as np
import pytest

import result_tables
from result_tables import RESULTS, write_table

PAGES = sorted((Path(__file__).parents[1] / "docs" / "validation").glob("*.md"))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(result_tables, "RESULTS", tmp_path)
    write_table("t", [{"Case": "a", "Runs": 5, "Level": 4.26}, {"Case": "b", "Runs": 5}])
    return tmp_path / "t.csv"


def test_rates_are_rounded_and_the_runs_come_last(stored):
    assert stored.read_text().splitlines() == ["Case,Level,Runs", "a,4.3,5", "b,,5"]


def test_a_partial_run_replaces_only_its_own_rows(stored):
    rows = [{"Case": "c", "Level": 1.0, "Runs": 9}, {"Case": "a", "Level": np.nan, "Runs": 9}]
    write_table("t", rows, partial=True)
    assert stored.read_text().splitlines() == ["Case,Level,Runs", "a,,9", "b,,5", "c,1.0,9"]


def test_a_table_without_its_runs_is_refused(stored):
    with pytest.raises(ValueError, match="needs a column 'Runs'"):
        write_table("t", [{"Case": "a", "Level": 5.0}])


def test_the_pages_show_every_stored_table_and_no_other():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    shown = set(re.findall(r"^<!-- results: (\w+)", text, flags=re.MULTILINE))
    assert shown == {path.stem for path in RESULTS.glob("*.csv")}
