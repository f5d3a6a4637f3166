"""Run the scripts and the notebook in ``examples``."""

import csv
import re
import runpy
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

import ascakit as ak

EXAMPLES = Path(__file__).parents[1] / "examples"
PRINTED = {
    "quickstart.py": "genotype:diet",
    "split_plot.py": "F for variety: 1.49",  # as R's aov with Error(block/variety)
    "repeated_measures.py": "group:week",
    "rm_asca.py": "The groups share their baseline",
    "limm_pca.py": "product:assessor",
    "multilevel_anova.py": "The most important term is nitrogen",
    "anova_pls.py": "Cumulative percent explained",
}

MICE = ak.datasets.load_nutrimouse("lipids")
TABLE = MICE.design.join(MICE.responses.iloc[:, :3]).assign(count=range(900, 1300, 10))
CLEAN = TABLE.to_csv(lineterminator="\n")
EUROPEAN = TABLE.to_csv(sep=";", decimal=",", lineterminator="\n")
GROUPED = EUROPEAN.replace(";1000\n", ";1.000\n")
AS_EUROPEAN = ["--sep", ";", "--decimal", ","]


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_script_is_tested():
    assert {script.name for script in EXAMPLES.glob("*.py")} == {*PRINTED, "batch.py"}


@pytest.mark.parametrize("name", PRINTED)
def test_example_runs(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    printed = capsys.readouterr().out
    assert PRINTED[name] in printed
    assert "p_value" in printed
    assert name == "split_plot.py" or list(Path("figures").glob("*.png"))


def test_the_notebook_is_stored_without_outputs_and_runs(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(EXAMPLES / "nutrimouse.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    NotebookClient(notebook, timeout=300).execute()
    for cell in cells:
        figures = [output for output in cell.outputs if "image/png" in output.get("data", {})]
        assert bool(figures) == ("ak.viz." in cell.source)
    assert "genotype" in Path("nutrimouse.html").read_text(encoding="utf-8")


@pytest.fixture
def batch(monkeypatch):
    def run(files, *options):
        for name, text in files.items():
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.setattr(sys, "argv", ["batch.py", "genotype + diet", *files, *options])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(EXAMPLES / "batch.py"), run_name="__main__")
        return stop.value.code

    return run


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace(",", " , "), []),
        (CLEAN.replace("\n", ",\n"), []),
        (CLEAN.replace("\nmouse05", "\n\n,,,,,,\nmouse05"), []),
        (TABLE.reset_index().iloc[:, ::-1].to_csv(index=False), []),
        (TABLE.assign(note="ok").to_csv(), ["--ignore", "note"]),
        ("Study 1\n" + CLEAN, ["--skiprows", "1"]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
        (CLEAN.replace(",", "\t"), []),
        (CLEAN.replace(",", ";"), []),
        (TABLE.to_csv(sep="\t", quoting=csv.QUOTE_NONNUMERIC), []),
        (TABLE.rename(columns={"count": "1,2-diol"}).to_csv(), []),
        (TABLE.rename(columns={"count": "5'-AMP: 3'-end"}).to_csv(sep=";"), []),
        (TABLE.rename(columns={"count": "1,2-diol"}).to_csv(sep="\t"), ["--sep", r"\t"]),
        (CLEAN.replace("sample", "SAMPLE"), []),
        ("\n" + CLEAN, ["--skiprows", "1"]),
        (EUROPEAN, ["--decimal", ","]),
        (EUROPEAN, AS_EUROPEAN),
        (GROUPED, [*AS_EUROPEAN, "--thousands", "."]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "file",
)
def test_batch_gives_the_clean_result(batch, text, options):
    assert batch({"a.csv": text}, *options) == 0
    expected = ak.permutation_test(ak.asca(TABLE, "genotype + diet"), rng=0).table
    written = pd.read_csv("results/a.csv", index_col="term")
    for column in ("ss", "f", "p_value"):
        assert written[column].tolist() == pytest.approx(expected[column].tolist(), nan_ok=True)


@pytest.mark.parametrize(
    ("cause", "text", "options"),
    [
        ("--sep", TABLE.rename(columns={"count": "1,2-diol"}).to_csv(sep="\t"), []),
        ("decimal=','", EUROPEAN, []),
        ("'sample' is empty", re.sub(r"mouse\d+", "", CLEAN), []),
        ("row 5 has no id. Give", CLEAN.replace("mouse05", ""), []),
        ("units", CLEAN.replace("\n", "\n,,,%,%,%,n\n", 1), []),
        ("is empty", "", []),
        ("--ignore", TABLE.assign(note="ok").to_csv(), []),
        ("row counter", TABLE.assign(No=range(40)).to_csv(), []),
        ("'1.000'", GROUPED, AS_EUROPEAN),
        ("'1.000'", GROUPED, ["--decimal", ","]),
        ("more fields", CLEAN.replace(",1000\n", ",1,000\n"), []),
        ("more fields", CLEAN.replace(",900\n", ",9,00\n"), []),
        ("thousands=','", CLEAN.replace(",1000\n", ',"1,000.0"\n'), []),
        ("--skiprows", "Study 1\n" + CLEAN, []),
        ("--encoding", CLEAN.encode("utf-16"), []),
        ("Did you mean 'diets'", CLEAN.replace("diet", "diets"), []),
        ("'WT', 'wt'", CLEAN.replace("wt", "WT", 1), []),
        ("'wt', 'wt.'", CLEAN.replace("wt", "wt.", 1), []),
        ("'mouse40'", CLEAN + CLEAN.splitlines()[-1], []),
        ("'Total'", CLEAN + "Total,,,1,2,3,4", []),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_batch_names_the_cause(batch, capsys, cause, text, options):
    assert batch({"a.csv": text}, *options) == 1
    assert cause in capsys.readouterr().err
    assert not Path("results/a.csv").exists()


def test_batch_fills_gaps_only_when_asked(batch, capsys):
    files = {"a.csv": CLEAN.replace(",1000\n", ",lost\n")}
    assert batch(files, "--na-values", "lost") == 1
    assert batch(files, "--na-values", "lost", "--missing", "impute") == 0
    assert "Imputed 1 missing value" in capsys.readouterr().out


def test_a_bad_file_stops_no_other_and_keeps_no_earlier_table(batch):
    assert batch({"a.csv": CLEAN}) == 0
    assert batch({"a.csv": "", "b.csv": CLEAN}) == 1
    assert [path.name for path in Path("results").iterdir()] == ["b.csv"]


def test_batch_never_replaces_its_input(batch):
    assert batch({"a.csv": CLEAN}, "--out", ".") == 2
    assert Path("a.csv").read_text(encoding="utf-8") == CLEAN
