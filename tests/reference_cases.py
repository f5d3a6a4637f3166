"""Load analyses whose results are known from other software.

There are two sources. R's answers for the bundled data are stored in ``r_answers``. Cases on
data that cannot ship with the project are in the folder that ``ASCAKIT_REFERENCE`` names, as
``expected/<case>.json``, ``data/<name>_design.csv`` and ``data/<name>_responses.csv``. Their Type I
sums of squares follow the written order, and ``type1_by_degree.json`` has R's where those differ.
"""

import fnmatch
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import ascakit as ak

_FOLDER = os.environ.get("ASCAKIT_REFERENCE")
_NO_FOLDER = "ASCAKIT_REFERENCE names no folder of reference results"
_R_ANSWERS = Path(__file__).parent / "r_answers"
_R_CASES = json.loads((_R_ANSWERS / "answers.json").read_text())["cases"]


@dataclass(frozen=True)
class Case:
    """The inputs of an analysis, and in `values` what it should give."""

    responses: pd.DataFrame
    design: pd.DataFrame
    formula: str | None
    options: dict
    values: dict

    def fit(self, **options):
        return ak.asca(self.responses, self.formula, self.design, **(self.options | options))


def r_names(pattern):
    """The names of the stored R cases that match a shell pattern."""
    return fnmatch.filter(_R_CASES, pattern)


def r_case(name):
    record = _R_CASES[name]
    data = getattr(ak.datasets, f"load_{record['data']}")()
    covariates = record["options"].get("covariates", [])
    design = data.design.join(data.responses[covariates])
    return _case(record, data.responses.drop(columns=covariates), design)


def formula_answers():
    """R's answers for its own spellings, their balanced table, and that table less some rows."""
    answers = json.loads((_R_ANSWERS / "formula_answers.json").read_text())
    table = pd.DataFrame(answers["data"])
    return answers, table, table.drop(index=answers["lost"])


def reference_names(pattern):
    """Parameters for a test: the reference cases that match a shell pattern."""
    if not _FOLDER:
        return [pytest.param(pattern, marks=pytest.mark.skip(reason=_NO_FOLDER))]
    names = sorted(path.stem for path in Path(_FOLDER, "expected").glob(f"{pattern}.json"))
    if not names:
        raise FileNotFoundError(f"ASCAKIT_REFERENCE={_FOLDER} has no expected/{pattern}.json")
    return names


def reference_data(name):
    """The responses and the design of a reference data set. Skips the test without the folder."""
    return tuple(
        pd.read_csv(_reference_folder() / "data" / f"{name}_{part}.csv", index_col="sample")
        for part in ("responses", "design")
    )


def reference_case(name):
    """One reference case. Skips the test without the folder."""
    record = json.loads((_reference_folder() / "expected" / f"{name}.json").read_bytes())
    by_degree = json.loads((_reference_folder() / "type1_by_degree.json").read_bytes())
    if name in by_degree:
        record["values"]["type1"] = by_degree[name]
    return _case(record, *reference_data(record["data"]))


def _reference_folder():
    if not _FOLDER:
        pytest.skip(_NO_FOLDER)
    return Path(_FOLDER)


def _case(record, responses, design):
    dropped = record.get("drop", [])
    return Case(
        responses=responses.drop(index=dropped),
        design=design.drop(index=dropped),
        formula=record.get("formula"),
        options=record.get("options", {}),
        values=record["values"],
    )
