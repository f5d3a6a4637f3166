"""No error, warning or note is long, whatever the input, and a cut one keeps its cure."""

import ast
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit._checks import InputError, listing, shortened
from small_models import factorial

WORD, PHRASE, MANY = "x" * 5000, "a long label " * 400, [f"name{i}" for i in range(3000)]
TABLE = factorial(3, A=2, B=2)
Y = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)))
MODEL = ak.asca(Y, "A * B", TABLE)
WIDE = pd.DataFrame(np.random.default_rng(1).normal(size=(12, 3000)), columns=MANY)
TALL = pd.DataFrame({"A": ["a", "b"] * 1500, "id": MANY}, MANY)

MISTAKES = {
    "columns of text": lambda: ak.asca(WIDE.astype(str) + PHRASE[:200], "A", TABLE),
    "columns with missing values": lambda: ak.asca(WIDE.mask(WIDE > 0), "A", TABLE),
    "long names of columns": lambda: ak.asca(Y.mask(Y > 0).add_prefix(PHRASE), "A", TABLE),
    "other samples": lambda: ak.asca(WIDE.T.add_prefix(PHRASE[:300], axis=0), "A", TALL),
    "a level for each sample": lambda: ak.permutation_test(
        ak.asca(Y, WORD, pd.DataFrame({WORD: MANY[:12]}))
    ),
    "uneven design columns": lambda: ak.asca(
        Y, "A", {n: [0] * (i % 9) for i, n in enumerate(MANY)}
    ),
    "an option": lambda: ak.asca(Y, "A", TABLE, missing=MANY),
    "a count": lambda: ak.permutation_test(MODEL, n_permutations=MANY),
    "a variable": lambda: ak.anova(MODEL).table(PHRASE),
    "a shrinkage": lambda: ak.manova(MODEL, MANY),
    "a run order": lambda: ak.diagnose(
        ak.asca(Y, "A", TABLE.assign(**{PHRASE: MANY[:12]})), order=PHRASE
    ),
    "priors": lambda: ak.multilevel_anova(Y[0], "A", TABLE, priors=MANY),
    "groups": lambda: ak.gasca(MODEL, "A", groups=[WORD]),
    "an unknown column": lambda: ak.asca(Y, f"A + {WORD}", TABLE),
    "a broken formula": lambda: ak.asca(Y, f"A + `{PHRASE}` + (B", TABLE),
    "a broken expression": lambda: ak.asca(Y, f"log(A, '{PHRASE}')", TABLE),
    "confounded factors": lambda: ak.asca(Y, f"A + {WORD}", TABLE.assign(**{WORD: TABLE["A"]})),
    "an empty cell": lambda: ak.asca(Y[3:], "A * B", TABLE[3:] + PHRASE),
    "an unknown term": lambda: MODEL.sca(PHRASE),
    "terms that are no text": lambda: MODEL.sca(MANY),
    "a step": lambda: ak.asca(Y, "A", TABLE, preprocess=PHRASE),
    "a plot's option": lambda: ak.viz.scores(MODEL.sca("A"), color=PHRASE),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_is_short(mistake):
    with pytest.raises((ValueError, TypeError)) as error:
        MISTAKES[mistake]()
    assert 20 < len(str(error.value)) <= 1000


def test_a_warning_is_short():
    options = {"n_chains": 2, "n_draws": 20, "max_thinning": 1, "rng": 0}
    with pytest.warns(RuntimeWarning, match="Raise n_draws") as caught:
        ak.multilevel_anova(WIDE.iloc[:, :8].add_prefix(PHRASE), "A", TABLE, **options)
    assert len(str(caught[0].message)) <= 1000


def test_a_note_is_short():
    copies = pd.concat([WIDE.T] * 2).add_prefix(PHRASE[:300], axis=0)
    notes = ak.asca(copies, "A", {"A": ["a", "b"] * 3000}).responses.notes
    assert "identical" in notes[0]
    assert max(map(len, notes)) <= 1000


@pytest.mark.parametrize("label", [WORD, repr(WORD), repr(PHRASE), f'"{PHRASE}"'], ids=range(4))
def test_long_labels_are_cut_before_the_words_between_them(label):
    text = shortened(f"The term's column {label} holds numbers. Write C({label}) for a factor.")
    assert len(text) < 350
    for words in "The term's column", "holds numbers. Write C(", "for a factor.":
        assert words in text


def test_a_long_list_leaves_the_start_and_the_cure():
    text = shortened(f"These are constant: {MANY}. Drop them.")
    assert len(text) <= 1000
    assert text.startswith("These are constant: ['name0'")
    assert text.endswith("'name2999']. Drop them.")


def test_a_short_message_is_left_alone():
    message = f"Write {WORD[:900]!r}."
    assert str(pickle.loads(pickle.dumps(InputError(message)))) == message


def test_a_listing_cuts_its_items():
    assert len(listing([PHRASE] * 1000)) < 650


def test_the_library_makes_no_value_error_of_unbounded_length():
    plain = [
        f"{path.name}:{node.lineno}"
        for path in Path(ak.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "ValueError"
    ]
    assert not plain, "Raise InputError, which bounds its message."
