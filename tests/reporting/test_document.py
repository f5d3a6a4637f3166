import os
import re
import sys
from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ascakit as ak
from ascakit.reporting.figures import picture

pytest.importorskip("jinja2")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)
        self.terms = re.findall("<section>(.*?)</section>", self.source, re.DOTALL)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def fit(formula, seed=0, **columns):
    design = pd.DataFrame(columns)
    values = np.random.default_rng(seed).normal(size=(len(design), 3))
    return ak.asca(pd.DataFrame(values, columns=["$a$", "<u>", "µ"]), formula, design)


@pytest.fixture(scope="module")
def model():
    levels = ["$5 <b>", "<script>"] * 6
    return fit("`<em>` + B", **{"<em>": levels, "B": np.repeat(list("xyz"), 4)})


@pytest.fixture(scope="module")
def page(model, tmp_path_factory):
    before = plt.get_fignums(), dict(plt.rcParams)
    test = ak.permutation_test(model, terms="`<em>`", n_permutations=99, rng=41)
    path = ak.report(model, tmp_path_factory.mktemp("out") / "r.html", test, title="<s>")
    assert (plt.get_fignums(), dict(plt.rcParams)) == before
    assert list(path.parent.iterdir()) == [path]
    return Page(path)


@pytest.fixture(scope="module")
def saturated():
    return fit("A", A=list("abc"))


def test_the_file_stands_alone_and_labels_stay_text(page):
    assert all(address.startswith(("data:image/png", "#")) for address in page.addresses)
    assert not page.tags & {"script", "b", "em", "s", "u", "link"}
    assert "$5 <b>" in page.text


def test_scores_come_with_their_p_value_and_cross_validation(page):
    tested, untested = page.terms
    assert "p = " in tested
    assert tested.index("Cross-validated scores") < tested.index("Fitted scores")
    assert "<img" not in untested
    assert "not tested" in untested


def test_the_methods_name_the_version_and_the_seed(page):
    assert f"ascakit {ak.__version__}" in page.text
    assert "seed was 41" in page.text
    assert "99 draws" in page.text


def test_no_scores_are_shown_without_cross_validation(tmp_path):
    (term,) = Page(ak.report(fit("A", A=list("aabbc")), tmp_path / "r.html")).terms
    assert "<img" not in term
    assert "cannot be checked against chance" in term


def test_a_model_without_error_is_reported_untested(saturated, tmp_path):
    assert "No term could be tested" in Page(ak.report(saturated, tmp_path / "r.html")).text


@pytest.mark.parametrize(("seed", "levels"), [(1, "aaabbb"), (0, "ababab")])
def test_a_test_of_another_model_is_refused(tmp_path, seed, levels):
    other = ak.permutation_test(fit("A", seed, A=list(levels)))
    with pytest.raises(ValueError, match="another model"):
        ak.report(fit("A", A=list("aaabbb")), tmp_path / "r.html", other)


def test_a_failed_write_leaves_the_earlier_file(saturated, tmp_path, monkeypatch):
    def fill_the_disk(path, text, encoding):
        path.write_bytes(b"half")
        raise OSError("No space left")

    path = tmp_path / "r.html"
    path.write_text("earlier")
    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        ak.report(saturated, path)
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_an_overwritten_file_keeps_its_permissions(saturated, tmp_path, mode):
    path, link = tmp_path / "r.html", tmp_path / "latest.html"
    path.write_text("earlier")
    usual = path.stat().st_mode
    link.symlink_to(path)
    if os.geteuid() == 0:
        os.chown(path, 1, 2)
    path.chmod(mode)
    os.utime(path, (0, 0))
    before = path.stat()
    after = ak.report(saturated, link).stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (
        before.st_mode,
        before.st_uid,
        before.st_gid,
    )
    assert after.st_mtime > 0
    assert "ASCA report" in link.read_text(encoding="utf-8")
    assert link.is_symlink()
    assert ak.report(saturated, tmp_path / "new.html").stat().st_mode == usual


def test_drift_is_shown_only_over_a_named_run_order(page, tmp_path):
    assert "Drift was not checked" in page.text
    assert "Drift would show" not in page.text
    model = fit("A", A=list("aaaabbbb"), run=range(8))
    ordered = Page(ak.report(model, tmp_path / "r.html", order="run"))
    assert "Drift was not checked" not in ordered.text
    assert "Drift would show" in ordered.text


def test_a_bad_path_is_named(model, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ak.report(model, tmp_path / "nowhere" / "r.html")
    with pytest.raises(IsADirectoryError, match="folder"):
        ak.report(model, tmp_path)


def test_it_says_when_the_tests_used_another_scaling(tmp_path):
    values = np.random.default_rng(0).normal(size=(5, 3))
    model = ak.asca(values, "A", {"A": list("aabbc")}, scale="range")
    page = Page(ak.report(model, tmp_path / "r.html", ak.permutation_test(model)))
    assert model.pipeline.test_notes[0] in page.text
    assert "For the tests, the data were instead mean-centred, with auto scaling." in page.text


def test_among_many_terms_only_those_with_an_effect_get_every_figure(tmp_path):
    design = ak.datasets.factorial(dict.fromkeys("ABCD", 2))
    values = np.random.default_rng(0).normal(size=(16, 3))
    values[design["A"] == design["A"].iloc[0]] += 9
    model = ak.asca(values, "A * B * C + D", design)
    test = ak.permutation_test(model, terms="A + B", n_permutations=99, rng=0)
    assert test.p_values["A"] <= 0.05 < test.p_values["B"]
    effect, noise = Page(ak.report(model, tmp_path / "r.html", test)).terms[:2]
    assert (effect.count("<img"), noise.count("<img")) == (3, 1)


def test_long_names_are_not_cut_off_at_the_edge_of_a_picture():
    design = pd.DataFrame({"a factor with a long name": list("abc") * 3})
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 4)))
    values = values.add_prefix("a variable with a name of very many words ")
    sca = ak.asca(values, f"`{design.columns[0]}`", design).sca(design.columns[0])
    for plot in (ak.viz.scores, ak.viz.loadings):
        encoded = picture("", plot, sca).source.split(",")[1]
        pixels = np.asarray(Image.open(BytesIO(b64decode(encoded))).convert("L"))
        assert pixels.min() < 30
        assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255


def quick_page(model, folder, **options):
    test = ak.permutation_test(model, n_permutations=99, rng=0)
    return Page(ak.report(model, folder / "r.html", test, **options))


def test_pairs_and_variables_are_listed_with_their_labels_as_text(tmp_path):
    design = pd.DataFrame({"method": np.repeat([f"<i>{level}" for level in "abcdef"], 4)})
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 12))).add_prefix("<u>$")
    values.iloc[:4, :3] += 9
    model = ak.asca(values, "method", design)
    page = quick_page(model, tmp_path)
    assert not page.tags & {"i", "u"}
    top = ak.anova(model).top("method")
    assert f"of 5%: {(top['p_adjusted'] <= 0.05).sum()} of 12 variables" in page.text
    assert f"{top.index[0]}{top['comparison'].iloc[0]}{top['estimate'].iloc[0]:.3g}" in page.text
    pairs = ak.pairwise(model, "method", n_permutations=1999, rng=0).table
    last = pairs.loc[pairs["level_2"] == "<i>f", "p_adjusted"]
    assert "<i>f" + "".join(f"{p:.3g}" for p in last) in page.text


def test_curves_get_their_regions_in_place_of_a_list_of_points(tmp_path):
    values = pd.DataFrame(
        np.random.default_rng(0).normal(size=(16, 30)), columns=range(400, 460, 2)
    )
    values.iloc[:8, 10:15] += 9
    page = quick_page(ak.asca(values, "A", {"A": ["a"] * 8 + ["b"] * 8}), tmp_path)
    assert "420 to 428" in page.text
    assert "Maris E" in page.text
    assert "Comparison" not in page.text


def test_a_glm_gets_what_suits_counts_and_says_what_does_not(tmp_path):
    design = ak.datasets.factorial({"A": 2, "B": 2}, 4)
    means = np.where((design["A"] == design["A"].iloc[0]).to_numpy()[:, None], [2, 9, 9], 9)
    model = ak.glm_asca(np.random.default_rng(0).poisson(means), "A * B", design, family="poisson")
    page = quick_page(model, tmp_path)
    effect, noise, interaction = page.terms
    assert "A GLM has no cross-validated scores" in effect
    assert "<img" not in noise + interaction
    assert "not tested" in interaction
    assert "The residuals were not checked" in page.text
    assert "Effect sizes" not in page.text
    for options in ({"qc": np.ones((3, 3))}, {"order": "A"}, {"curves": True}):
        with pytest.raises((TypeError, ValueError), match="glm_asca"):
            ak.report(model, tmp_path / "r.html", **options)


def test_the_scatter_of_the_qcs_is_that_of_their_preprocessed_values(tmp_path):
    rng = np.random.default_rng(0)
    samples, qc = rng.normal(size=(8, 5)), rng.normal(0, 0.1, (6, 5))
    before = qc + np.linspace(0, 1, 6)[:, None]
    samples[0, 0] = qc[1, 2] = np.nan
    design = {"A": list("ab") * 4}
    model = ak.asca(np.exp(samples), "A", design, preprocess="log", scale="auto", missing="impute")
    page = quick_page(model, tmp_path, qc=np.exp(qc), qc_before=np.exp(before))
    new, old = (
        np.median(np.nanstd(logs, axis=0, ddof=1) / np.nanstd(samples, axis=0, ddof=1))
        for logs in (qc, before)
    )
    assert f"6 QC samples is {new:.0%} of that" in page.text
    assert f"correction it was {old:.0%}" in page.text
    assert "The QC samples had no part in the fit" in page.terms[0]
    assert "Drift was corrected with 6 pooled QC samples" in page.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"qc": np.arange(12) < 4}, "table of 3 or more QC samples"),
        ({"qc_before": np.ones((3, 3))}, "needs qc="),
        ({"qc": np.ones((3, 3)), "qc_before": np.ones((4, 3))}, "same order"),
        ({"qc": np.ones((3, 2))}, "3 variables"),
        ({"moderate": "yes"}, "moderate"),
    ],
)
def test_bad_options_are_named(model, tmp_path, options, words):
    with pytest.raises(ValueError, match=words):
        ak.report(model, tmp_path / "r.html", **options)


def test_an_effect_of_exactly_zero_has_no_scores(tmp_path):
    model = ak.asca([[1.0, 2], [3, 5]] * 2, "A", {"A": list("aabb")})
    (term,) = quick_page(model, tmp_path).terms
    assert "<img" not in term
    assert "zero in every variable" in term
