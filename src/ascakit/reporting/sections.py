"""The parts of a report: its tables, and what it shows of the design, the terms and the checks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ascakit import viz
from ascakit._result import written
from ascakit.design import Design
from ascakit.factorize import EffectModel
from ascakit.inference.diagnostics.diagnose import ROW_ORDER, Diagnosis
from ascakit.inference.permutation import PermutationTest
from ascakit.inference.uncertainty.cross_validated_scores import cross_validated_scores
from ascakit.reporting.figures import Picture, picture

ALPHA = 0.05
# Three crossed factors. With more terms, figures of null terms would bury those of the effects.
_FEW_TERMS = 7
_HEADINGS = {
    "ss": "Sum of squares",
    "percent": "% of total",
    "df": "df",
    "ms": "Mean square",
    "f": "F",
    "p_value": "p",
    "error_term": "Tested against",
    "n_permutations": "Draws",
    "n levels": "Number of levels",
}


@dataclass(frozen=True)
class Table:
    """A table as text. Each row starts with its name."""

    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]


def table(frame: pd.DataFrame, corner: str) -> Table:
    """Write out a whole table, with blanks where nothing applies."""
    names = [_HEADINGS.get(name, name.replace("_", " ").capitalize()) for name in frame.columns]
    rows = [
        ["" if pd.isna(c) else written(c) if isinstance(c, float) else str(c) for c in row]
        for row in frame.astype(object).itertuples()
    ]
    return Table([corner, *names], [False, *(kind.kind in "iuf" for kind in frame.dtypes)], rows)


@dataclass(frozen=True)
class _TermSection:
    """What is said and shown of one term."""

    name: str
    sentences: list[str]
    pictures: list[Picture] = field(default_factory=list)


def _verdict(test: PermutationTest, name: str) -> str:
    p_value, at_minimum = test.p_values[name], test.details.loc[name, "at_minimum"]
    floor = ", the smallest that its draws allow" if at_minimum else ""
    judgement = (
        "The data show an effect at the 5% level."
        if p_value <= ALPHA
        else "The data do not show an effect at the 5% level."
    )
    percent = test.table["percent"].loc[name]
    return f"{percent:.3g}% of the variation, p = {p_value:.3g}{floor}. {judgement}"


def term_section(model: EffectModel, test: PermutationTest | None, name: str) -> _TermSection:
    """Show a term's separation only with its p-value and its cross-validated scores."""
    if test is None or name not in test.p_values:
        why = "the test left it out" if model.design.error_terms[name] else "no error df remain"
        return _TermSection(name, [f"No scores are shown, as the term was not tested: {why}."])
    sentences = [_verdict(test, name)]
    if model.design.terms[name].random:
        why = "No scores are shown: the levels of a random term cannot be cross-validated."
        return _TermSection(name, [*sentences, why])
    try:
        validated = cross_validated_scores(model, name, progress=False)
    except ValueError as error:
        why = f"No scores are shown, because they cannot be checked against chance. {error}"
        return _TermSection(name, [*sentences, why])
    caption = f"Cross-validated scores, leaving out {validated.scheme}. Judge the separation here."
    pictures = [picture(caption, viz.scores, validated, test=test)]
    if test.p_values[name] > ALPHA and len(model.design.terms) > _FEW_TERMS:
        why = "Its fitted scores and loadings may be only noise, and are left out."
        return _TermSection(name, [*sentences, why], pictures)
    pictures += _fitted_pictures(model, test, name, validated.n_components)
    return _TermSection(name, sentences, pictures)


def _fitted_pictures(
    model: EffectModel, test: PermutationTest, name: str, n_components: int
) -> list[Picture]:
    fitted = model.sca(name, n_components)
    caution = "" if test.p_values[name] <= ALPHA else " Without an effect, they may be only noise."
    return [
        picture(
            "Fitted scores. These axes were chosen to separate the levels, and with many "
            "variables do so even in pure noise.",
            viz.scores,
            fitted,
            test=test,
        ),
        *(
            picture(
                f"Loadings: how much each variable counts in {component}.{caution}",
                viz.loadings,
                fitted,
                components=component,
            )
            for component in fitted.explained_variance_ratio.index
        ),
    ]


def design_pictures(design: Design) -> list[Picture]:
    """Draw the terms' structure, and the cells if there are any."""
    caption = "Each term hangs below those that it contains."
    pictures = [picture(caption, viz.hasse, design)]
    if any(term.factors for term in design.terms.values()):
        pictures.append(picture("The number of samples in each cell.", viz.cell_counts, design))
    return pictures


def diagnostic_pictures(diagnosis: Diagnosis) -> list[Picture]:
    """Draw the residuals at each level of error."""
    plots: list[tuple[str, Callable[..., Any]]] = [
        ("If the residuals are normal, the points follow the line.", viz.qq),
        ("If the spread is equal, the groups lie at about the same place.", viz.spread),
    ]
    if diagnosis.order != ROW_ORDER:
        plots.append(("Drift would show as a trend or a step.", viz.drift))
    return [
        picture(caption, plot, diagnosis, level=level)
        for level in diagnosis.residuals
        for caption, plot in plots
    ]
