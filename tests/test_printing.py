"""Every printed result fits 100 columns and is short, however long its names and lists are."""

import html
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit._result import Displayed, by_term, noted
from small_models import factorial

pytestmark = pytest.mark.filterwarnings("ignore:The chains of:RuntimeWarning")

A = "dietary_intervention_assigned_at_the_first_visit"
B = "weeks_since_the_start_of_the_dietary_intervention"
S = "identifier_of_the_participant_in_the_trial_register"
CROSSED, SUBJECTS, DRAWS = f"{A} * {B}", f"{A} * {B} + (1|{S})", {"n_permutations": 39, "rng": 0}

CODES = factorial(1, A=2, S=5, B=3).assign(S=lambda table: table["A"] + table["S"])[:-1]
TABLE = (CODES + ", a level whose label is a whole sentence" * 3).set_axis([A, S, B], axis=1)
TABLE = TABLE.rename(index=lambda row: f"sample {row} " + "of a long file name " * 6)
RNG = np.random.default_rng(0)
NAMES = [f"{i}-(1Z-octadecenyl)-2-(eicosatetraenoyl)-" + "glycero" * 30 for i in range(10)]
Y = RNG.normal(size=(29, 10)) + RNG.normal(size=(10, 10))[pd.factorize(TABLE[S])[0]]
Y[:, :2] += 2 * pd.factorize(TABLE[B])[0][:, None]
Y = pd.DataFrame(Y, TABLE.index, NAMES)
COUNTS = np.exp(2 + Y / 3).round()
INCOMPLETE = Y.mask(np.arange(Y.size).reshape(Y.shape) % 23 == 4)

MODELS = {
    "least squares": lambda: ak.asca(Y, SUBJECTS, TABLE, scale="auto"),
    "rebalanced": lambda: ak.rebalanced_asca(Y, CROSSED, TABLE),
    "imputed": lambda: ak.asca(INCOMPLETE, SUBJECTS, TABLE, missing="impute"),
    "censored": lambda: ak.asca(Y.mask(Y < -1), SUBJECTS, TABLE, missing="censored"),
    "weighted": lambda: ak.asca(Y, SUBJECTS, TABLE, weights=1 + np.arange(29) % 4),
    "voom": lambda: ak.asca(COUNTS, CROSSED, TABLE, preprocess="logcpm", weights="voom"),
    "glm_asca": lambda: ak.glm_asca(COUNTS, CROSSED, TABLE),
    "rm_asca": lambda: ak.rm_asca(Y, SUBJECTS, TABLE),
    "limm_pca": lambda: ak.limm_pca(Y, SUBJECTS, TABLE, n_components=2),
}
OF_EVERY_MODEL = {
    "model": lambda m: m,
    "design": lambda m: m.design,
    "sca": lambda m: m.sca(B),
    "permutation_test": lambda m: ak.permutation_test(m, **DRAWS),
    "anova": lambda m: ak.anova(m, "max_t", **DRAWS),
}
OF_LINEAR_MODELS = {
    "pairwise": lambda m: ak.pairwise(m, A, by=B, **DRAWS),
    "hsd": lambda m: ak.pairwise(m, f"{A}:{B}", method="hsd", variable=NAMES[0]),
    "regions": lambda m: ak.regions(m, B, **DRAWS),
    "set_test": lambda m: ak.set_test(m, B, {name: [name] for name in NAMES}, **DRAWS),
    "diagnose": ak.diagnose,
    "residuals": lambda m: ak.diagnose(m).residuals["Residuals"],
    "contributions": lambda m: ak.contributions(m, Y.index[3]),
}
OF_LEAST_SQUARES = {
    "lsd": lambda m: ak.pairwise(m, B, method="lsd", component=1, **DRAWS),
    "contrast_test": lambda m: ak.contrast_test(m, B, [1, -1, 0], **DRAWS),
    "vasca": lambda m: ak.vasca(m, B, n_permutations=99, rng=0),
    "manova": lambda m: ak.manova(m, "auto", **DRAWS),
    "power_curve": lambda m: ak.power_curve(m, replicates=[3], n_repetitions=2, **DRAWS),
    "bootstrap": lambda m: ak.bootstrap(m, B, n_resamples=20, rng=0),
    "jackknife": lambda m: ak.jackknife(m, B),
    "effect_sizes": ak.effect_sizes,
    "cross_validate": lambda m: ak.cross_validate(m.sca(B), 3, rng=0),
    "cross_validated_scores": lambda m: ak.cross_validated_scores(m, B),
    "apca": lambda m: ak.apca(m, B, reduce=1, **DRAWS),
    "anova_pls": lambda m: ak.anova_pls(m, B, 1),
    "pc_anova": lambda m: ak.pc_anova(m, 2),
    "partial_rda": lambda m: ak.partial_rda(m, B),
    "gasca": lambda m: ak.gasca(m, B, groups=[NAMES]),
    "parafasca": lambda m: ak.parafasca(m, f"{A}:{B}", 1, n_starts=1, rng=0),
}
MANY_TERMS = factorial(2, **dict.fromkeys("ABCDEFG", 2))
MANY_LEVELS = factorial(2, A=70, B=20)


@cache
def model(kind):
    return MODELS[kind]()


def noise(table, formula):
    return ak.asca(np.random.default_rng(0).normal(size=(len(table), 2)), formula, table)


def permanova():
    return ak.permanova(COUNTS, SUBJECTS, TABLE, "braycurtis", **DRAWS)


OTHERS = {
    "dataset": lambda: ak.datasets.Dataset(Y, TABLE, "A study " * 40, {n: [n] for n in NAMES}),
    "pca": lambda: ak.pca(Y),
    "pcoa": lambda: ak.pcoa(Y, B, TABLE),
    "permanova": permanova,
    "db-RDA": lambda: ak.partial_rda(permanova(), B),
    "anosim": lambda: ak.anosim(Y, B, TABLE, **DRAWS),
    "dispersion": lambda: ak.dispersion(Y, B, TABLE, **DRAWS),
    "msca": lambda: ak.msca(Y, TABLE, subject=S),
    "prc": lambda: ak.prc(Y, TABLE, treatment=A, time=B, subject=S, **DRAWS),
    "smart": lambda: ak.smart(Y, TABLE, treatment=A, time=B),
    "rep_asca": lambda: ak.rep_asca(Y, CROSSED, TABLE, repeats=Y, sample=TABLE[S], reduce=1),
    "gllr_test": lambda: ak.gllr_test(model("limm_pca"), n_resamples=4, rng=0),
    "multilevel_anova": lambda: ak.multilevel_anova(
        Y[NAMES[:2]], CROSSED, TABLE, n_chains=2, n_draws=20, max_thinning=1, rng=0
    ),
    "many terms": lambda: noise(MANY_TERMS, "*".join(MANY_TERMS)),
    "many terms, design": lambda: ak.Design("*".join(MANY_TERMS), MANY_TERMS),
    "many levels, design": lambda: ak.Design("A + B", MANY_LEVELS),
    "many pairs": lambda: ak.pairwise(noise(MANY_LEVELS, "A"), "A", method="lsd", variable=0),
    "four samples": lambda: ak.permutation_test(noise(factorial(2, A=2), "A"), **DRAWS),
}
CASES = [
    *((kind, call) for kind in MODELS for call in OF_EVERY_MODEL),
    *((kind, call) for kind in MODELS if kind != "glm_asca" for call in OF_LINEAR_MODELS),
    *(("least squares", call) for call in OF_LEAST_SQUARES),
    *(("", call) for call in OTHERS),
]


@cache
def result_of(kind, call):
    if call == "parafasca":
        pytest.importorskip("tensorly")
    if not kind:
        return OTHERS[call]()
    return (OF_EVERY_MODEL | OF_LINEAR_MODELS | OF_LEAST_SQUARES)[call](model(kind))


def words(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize(("kind", "call"), CASES)
def test_a_printed_result_is_narrow_short_and_plain(kind, call):
    result = result_of(kind, call)
    text, page = repr(result), result._repr_html_()
    assert str(result) == text
    assert max(map(len, text.splitlines())) <= 100
    assert len(text.splitlines()) <= 300
    assert not re.search(r"\bnan\b|\de-[1-9]\d|\d\*[A-Za-z]|cross-products|corrections:", text)
    # The notebook shows the same characters, and no row of a table is wider.
    shown = html.unescape(re.sub("<.*?>", "", page))
    assert sorted("".join(shown.split())) == sorted("".join(text.split()))
    for row in re.findall("<tr>(.*?)</tr>", page):
        cells = [html.unescape(cell) for cell in re.findall("<t[hd]>(.*?)</t[hd]>", row)]
        assert sum(max(map(len, cell.split("<br>"))) for cell in cells) <= 100


def descendants(base):
    return {kind for child in base.__subclasses__() for kind in (child, *descendants(child))}


def test_every_kind_of_result_is_among_those_printed():
    results = [result_of(*case) for case in CASES]
    printing = {kind for kind in descendants(Displayed) if "_sections" in vars(kind)}
    unseen = {kind for kind in printing if not any(isinstance(r, kind) for r in results)}
    assert unseen == {Shown}


class Shown(Displayed):
    def __init__(self, *sections):
        self.sections = sections

    def _sections(self):
        return ["Title", *self.sections]


def cells(**columns):
    """Return the printed values of a table, column by column."""
    rows = [line.split()[1:] for line in repr(Shown(pd.DataFrame(columns))).splitlines()[3:]]
    return [list(column) for column in zip(*rows, strict=True)]


def test_rounding_error_is_printed_as_zero_and_a_small_value_is_not():
    assert cells(ss=[5.009e-15, -0.0, 3.0], f=[1e-30] * 3) == [["0", "0", "3"], ["0"] * 3]
    assert cells(low=[-7.5e-12], high=[15.0]) == [["0"], ["15"]]
    assert cells(ss=[2e-20, 3e-18], f=[1.3, 1e25]) == [["2e-20", "3e-18"], ["1.3", "1e+25"]]


def test_p_values_and_percents_have_the_digits_of_a_paper():
    assert cells(p_value=[5e-15, 1 / 10_000, 0.05004], percent=[-1e-5, 0.0589, 100.0]) == [
        ["<0.0001", "0.0001", "0.05004"],
        ["0.00", "0.06", "100.00"],
    ]


def test_a_wide_table_continues_below_with_its_labels_and_loses_nothing():
    table = pd.DataFrame(np.arange(100, 124).reshape(2, 12), ["first", "second"])
    text = repr(Shown(table.add_prefix("a_long_heading_")))
    rows = [line.split() for line in text.splitlines()]
    for label, values in table.iterrows():
        assert [int(v) for row in rows if row[:1] == [label] for v in row[1:]] == list(values)


def test_long_terms_are_folded_and_stay_distinct():
    terms = [f"{A}:{middle}:{B}" for middle in ("sex", "age")]
    text = "".join(repr(Shown(pd.DataFrame({"df": ["", ""]}, terms))).split())
    assert all(term in text for term in terms)


def test_what_is_left_out_is_counted():
    text = repr(Shown(pd.DataFrame(np.ones((1000, 20))), *(f"Note {i}." for i in range(500))))
    assert "(the first 60 of 1,000 rows)\n(the first 16 of 20 columns)" in text
    assert text.endswith("Note 28.\n(470 more notes)\nNote 499.")


def test_the_note_of_a_table_is_short_and_wrapped():
    lines = repr(noted(pd.DataFrame({"x": [1]}), "A note. " * 1000)).splitlines()
    assert len(lines) < 15
    assert max(map(len, lines)) <= 100


def test_terms_share_a_note():
    assert [*by_term({"A": "x", "B": "y", "C": "x", "D": ""})] == ["A, C: x.", "B: y."]
    assert [*by_term({"A": "x", "B": "x"})] == ["Each test: x."]


def test_a_test_names_what_it_found_and_keeps_its_detail_in_attributes():
    test = ak.permutation_test(ak.asca(Y, "A * B + (1|S)", CODES.set_axis(Y.index)), **DRAWS)
    found = [name for name, p in test.p_values.items() if p <= 0.05]
    assert 0 < len(found) < 4
    assert f"Significant at p <= 0.05: {', '.join(found)}." in words(test)
    assert "S and Residuals" in words(test)
    assert re.fullmatch(r"0\.\d+\*S \+ 0\.\d+\*Residuals", test.table.loc["A", "error_term"])


def test_a_test_that_could_find_nothing_says_so():
    test = ak.permutation_test(noise(factorial(2, A=2), "A"), method="unconstrained", rng=0)
    assert not test.details["at_minimum"].any()
    assert "no p-value could be below 0.333" in words(test)


def test_many_pairs_are_counted_and_the_smallest_p_values_shown():
    result = result_of("", "many pairs")
    best = result.table.nsmallest(1, "p_value").iloc[0]
    assert f"{(result.table['p_adjusted'] <= 0.05).sum()} of 2,415 pairs" in words(result)
    assert f"p_adjusted {best['level_1']} {best['level_2']} " in words(result)


def test_pairs_name_a_covariate_as_the_formula_does():
    table = factorial(4, A=3, t=2).assign(dose=np.tile([0.0, 1.0], 12))
    fit = ak.asca(RNG.normal(size=(24, 3)), "A * t + dose", table, covariates="dose")
    result = ak.pairwise(fit, "A", by="t", method="constrained", **DRAWS)
    assert result.table["scheme"].str.contains("dose[0]", regex=False).all()
    assert "within dose." in words(result)


def test_distances_have_no_variables_to_count():
    assert "29 samples. Percent of" in words(result_of("", "db-RDA"))
