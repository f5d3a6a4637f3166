import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import preprocess as pp
from ascakit.reporting import analysis, tables
from ascakit.reporting.references import REFERENCES
from ascakit.reporting.supplement import sheet_name
from small_models import factorial

DESIGN = factorial(1, A=2, S=6, B=3).assign(S=lambda table: table["A"] + table["S"])[:-1]
RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(35, 12)) + RNG.normal(size=(12, 12))[pd.factorize(DESIGN["S"])[0]] / 2
VALUES[:, :4] += 2 * pd.factorize(DESIGN["B"])[0][:, None]
COUNTS = RNG.poisson(20 * np.exp(VALUES / 2))
INCOMPLETE = np.where(np.arange(VALUES.size).reshape(VALUES.shape) % 23 == 4, np.nan, VALUES)
SUBJECTS = "A * B + (1|S)"

# Each kind of model, with what only its methods may say.
KINDS = {
    "plain": (lambda: ak.asca(VALUES, SUBJECTS, DESIGN, ss_type=2), "used Type II sums"),
    "rebalanced": (lambda: ak.rebalanced_asca(VALUES, "A * B", DESIGN), "de Figueiredo"),
    "imputed": (lambda: ak.asca(INCOMPLETE, SUBJECTS, DESIGN, missing="impute"), "(19, or 4.52%)"),
    "censored": (
        lambda: ak.asca(
            np.where(VALUES < -1, np.nan, VALUES), SUBJECTS, DESIGN, missing="censored"
        ),
        f"The {(VALUES < -1).sum()} non-detects",
    ),
    "weighted": (
        lambda: ak.asca(VALUES, SUBJECTS, DESIGN, weights=1 + np.arange(35) % 4),
        "given weight for each sample",
    ),
    "voom": (
        lambda: ak.asca(COUNTS, "A * B", DESIGN, preprocess=["tmm", "logcpm"], weights="voom"),
        "voom's precision weights",
    ),
    "glm": (
        lambda: ak.glm_asca(COUNTS, "A * B", DESIGN, offset="depth"),
        "score test is ascakit's",
    ),
    "rm_asca": (lambda: ak.rm_asca(VALUES, SUBJECTS, DESIGN, reml=False), "by maximum likelihood"),
    "baseline": (
        lambda: ak.rm_asca(INCOMPLETE, SUBJECTS, DESIGN, baseline={"B": "b0"}, equal_baseline="A"),
        "holds A at zero",
    ),
    "limm_pca": (
        lambda: ak.limm_pca(VALUES, SUBJECTS, DESIGN, n_components=4),
        "first 4 principal",
    ),
}


def quick(model, **options):
    return tables(model, ak.permutation_test(model, n_permutations=99, rng=7), **options)


def methods(found):
    return " ".join(found["Methods"]["sentence"])


@pytest.mark.parametrize("kind", KINDS)
def test_every_model_gets_the_numbers_of_its_own_calls_and_its_own_methods(kind):
    model = KINDS[kind][0]()
    test = ak.permutation_test(model, terms="B", n_permutations=99, rng=7)
    found = tables(model, test)
    assert list(found["Contents"].index) == list(found)[1:]
    assert found["Terms"].loc["B", "p_value"] == test.p_values["B"] == 0.01
    each = ak.anova(model, moderate=kind in ("voom", "censored"), rng=7)
    pd.testing.assert_frame_equal(found["Variables B"], each.top("B"))
    pd.testing.assert_frame_equal(found["Loadings B"], model.sca("B").loadings)
    np.testing.assert_array_equal(found["Means B"].T, model.marginal_means("B", units="data"))
    assert "Variables A" not in found
    if kind == "glm":
        assert not {"Pairs B", "Effect sizes", "Diagnostics"} & found.keys()
    else:
        pairs = ak.pairwise(model, "B", n_permutations=1999, rng=7)
        pd.testing.assert_frame_equal(found["Pairs B"], pairs.table)
    text = methods(found)
    assert [other for other, (_, words) in KINDS.items() if words in text] == [kind]
    assert "99 draws" in text
    assert "seed was 7" in text
    cited = set(re.findall(r"(?:\(|; )([^();]+, (?:19|20)\d\d)(?=[;)])", text))
    assert {REFERENCES[name] for name in cited} == set(found["References"]["source"])


def test_the_robust_test_is_called_ours_only_where_it_was_used():
    model = ak.asca(VALUES[:, 4:], "A", DESIGN)
    for method, ours in (("robust", True), ("unconstrained", False)):
        test = ak.permutation_test(model, method=method, n_permutations=99, rng=0)
        text = methods(tables(model, test))
        assert ("robust test is ascakit's own" in text) == ours
        assert ("Anderson and ter Braak" in text) != ours


def test_the_methods_give_the_steps_in_order_and_the_data_of_the_tests():
    steps = ["pqn", pp.Log(base=2)]
    text = methods(quick(ak.asca(np.exp(VALUES), "A", DESIGN, preprocess=steps, scale="range")))
    steps = "quotients (Dieterle et al., 2006), log2-transformed and mean-centred, with "
    assert text.index(f"{steps}range scaling") < text.index(f"{steps}auto scaling")


def test_an_interaction_is_followed_within_levels_and_many_levels_are_not():
    values = VALUES + 4 * ((DESIGN["A"] == "a0") & (DESIGN["B"] == "b1")).to_numpy()[:, None]
    pairs = quick(ak.asca(values, "A * B", DESIGN))["Pairs A x B"]
    assert pairs["B"].tolist() == ["b0", "b1", "b2"]
    assert (pairs["p_adjusted"] <= 0.05).tolist() == [False, True, False]
    assert "Pairs S" not in quick(ak.asca(VALUES[:, 4:], "S", DESIGN))


@pytest.mark.parametrize(
    ("labels", "options", "found"),
    [
        (np.arange(1100, 1220, 4), {}, True),
        (np.arange(30), {}, False),
        (np.delete(np.arange(33), [0, 7, 20]), {}, False),
        (np.sort(np.random.default_rng(0).uniform(70, 600, 30)), {}, False),
        (np.arange(30), {"curves": True}, True),
        (np.arange(1100, 1220, 4), {"curves": False}, False),
    ],
)
def test_regions_are_for_curves_and_not_for_peaks_or_column_numbers(labels, options, found):
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(35, 30)), columns=labels)
    assert ("Regions A" in quick(ak.asca(values, "A", DESIGN), **options)) == found


def test_slopes_that_resampling_cannot_allow_for_leave_the_tests_of_each_variable():
    design = factorial(1, S=3, B=4).assign(day=lambda table: pd.factorize(table["B"])[0])
    model = ak.rm_asca(VALUES[:12, :3], "B + (day|S)", design)
    with pytest.raises(ValueError, match="ignore the random slopes"):
        ak.permutation_test(model)
    found = tables(model)
    pd.testing.assert_frame_equal(found["Variables B"], ak.anova(model).top("B"))
    assert "Scores B" not in found


def test_many_subjects_are_left_untested_without_changing_another_p_value(monkeypatch):
    monkeypatch.setattr(analysis, "_MANY_UNITS", 11)
    model = ak.asca(VALUES, "A + (1|S)", DESIGN)
    found, p_values = tables(model), ak.permutation_test(model, rng=0).p_values
    assert found["Terms"]["p_value"].dropna().to_dict() == {"A": p_values["A"]}
    assert "in 5 folds" in methods(found)
    assert quick(model)["Terms"]["p_value"].count() == 2


def test_a_fault_is_not_passed_off_as_a_part_that_does_not_apply(monkeypatch):
    monkeypatch.setattr(
        analysis, "cross_validated_scores", lambda *_, **__: np.ones(2) + np.ones(3)
    )
    with pytest.raises(ValueError, match="broadcast"):
        quick(ak.asca(VALUES, "A", DESIGN))


def test_the_samples_hold_only_the_columns_of_the_formula():
    design = DESIGN.assign(patient="private", age=np.arange(35.0) + 1)
    samples = quick(ak.asca(VALUES, "A + np.log(age)", design))["Samples"]
    pd.testing.assert_frame_equal(samples, design[["A", "age"]])


def test_sheet_names_are_valid_and_distinct():
    wanted = ["a:b", "A:B", "a x b", "[*?/\\]x'", "x\n\0", "n" * 40, "n" * 41, *["🧪" * 20] * 11]
    taken = set()
    names = [sheet_name(f"Pairs {name}", taken) for name in wanted]
    assert names[:3] == ["Pairs a x b", "Pairs A x B (2)", "Pairs a x b (3)"]
    assert len({name.lower() for name in names}) == len(wanted)
    for name in names:
        assert len(name.encode("utf-16-le")) <= 62
        assert not re.search(r"[][*?/\\:'\0\n]", name)


def test_the_lines_of_the_docs_write_labels_as_text(tmp_path, monkeypatch):
    openpyxl = pytest.importorskip("openpyxl")
    long = "=a factor [with/without] a very long name"
    design = pd.DataFrame({long: DESIGN["B"].radd("="), f"{long}?": DESIGN["A"].radd("=")})
    labels = ["=1+1", "#N/A", "{=A1}", *map(str, "defghijkl")]
    values = pd.DataFrame(VALUES, columns=labels).rename(index="=s{}".format)
    model = ak.asca(values, f"`{long}` * `{long}?`", design.set_axis(values.index))
    found = quick(model)
    page = (Path(__file__).parents[2] / "docs" / "report.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(
        re.search(r"^with pd.ExcelWriter.*?(?=```)", page, re.M | re.S)[0],
        {"pd": pd, "tables": found},
    )

    book = openpyxl.load_workbook("supplement.xlsx")
    assert book.sheetnames == list(found)
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert not {cell.data_type for cell in cells} & {"f", "e"}
    assert {"=1+1", "#N/A", "{=A1}", "=s0", "=b0", long} <= {cell.value for cell in cells}
    means = next(name for name in found if name.startswith("Means"))
    read = pd.read_excel("supplement.xlsx", means, index_col=0, keep_default_na=False)
    pd.testing.assert_frame_equal(read, found[means], check_names=False)


def test_a_test_within_blocks_is_not_followed_by_tests_that_ignore_them(tmp_path):
    model = ak.asca(VALUES, "B", DESIGN)
    free, blocked = (
        ak.permutation_test(model, n_permutations=99, blocks=blocks, rng=0)
        for blocks in (None, "S")
    )
    assert any("p_adjusted" in table for table in tables(model, free).values())
    assert not any("p_adjusted" in table for table in tables(model, blocked).values())
    ak.report(model, tmp_path / "report.html", test=blocked)
    assert "would ignore the blocks" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_report_claims_no_correction_of_qc_samples_that_are_unchanged(tmp_path):
    with pytest.raises(ValueError, match="nothing was corrected"):
        ak.report(ak.asca(VALUES, "B", DESIGN), tmp_path / "r.html", qc=VALUES, qc_before=VALUES)
