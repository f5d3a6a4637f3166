"""What the report shows of the whole model: its design, data, tests and checks."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ascakit import viz
from ascakit.design import Design
from ascakit.design.summary import balance_note, printed_variables
from ascakit.factorize import EffectModel
from ascakit.factorize.glm.model import GLMModel
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.inference.diagnostics.diagnose import ROW_ORDER, Diagnosis
from ascakit.inference.resampling.corrections.scaling import VARIANCE_CAUTION, WEIGHTED
from ascakit.reporting.analysis import Analysis
from ascakit.reporting.figures import picture
from ascakit.reporting.methods import in_words
from ascakit.reporting.parts import Part, Table, number, table

_PERCENT = "% of variation"
_ANOVA = {
    "ss": "Sum of squares",
    "deviance": "Deviance",
    "percent": _PERCENT,
    "df": "df",
    "f": "F",
    "p_value": "p",
    "units": "Tested against",
    "n_permutations": "Draws",
}


def summary_table(analysis: Analysis) -> Table:
    """Give each term its percent, its p-value and its number of responding variables."""
    percent = (analysis.test or analysis.model).table["percent"]
    rows = {
        found.term.name + " (random)" * found.term.random: (
            percent[found.term.name],
            found.p_value,
            None if found.variables is None else len(found.responding),
            "not tested" if found.untested else None,
        )
        for found in analysis.terms
    }
    headings = {"percent": _PERCENT, "p_value": "p", "count": "Variables at a 5% FDR", "note": ""}
    frame = pd.DataFrame([*rows.values()], [*rows], [*headings]).astype({"count": "Int64"})
    return table(frame.dropna(axis=1, how="all"), "Term", headings)


def design_parts(design: Design) -> Iterator[Part]:
    """Say how the columns were read, and draw the terms' structure and cells of unequal size."""
    columns = printed_variables(design.factors)
    headings = {
        name: name.replace("n levels", "number of levels").capitalize() for name in columns.columns
    }
    balance = f"The design is {balance_note(design.cell_counts, design.balanced)}."
    yield Part(sentences=[balance], table=table(columns, "Column", headings))
    pictures = []
    if len(design.terms) > 1:
        caption = "Each term hangs below those that it contains."
        pictures.append(picture(caption, viz.hasse, design))
    if design.cell_counts.nunique() > 1:
        pictures.append(picture("The number of samples in each cell.", viz.cell_counts, design))
    yield Part(sentences=design.notes, pictures=pictures)


def data_part(model: EffectModel) -> Part:
    """Say what was done to the responses."""
    done = "The model" if isinstance(model, GLMModel) else "Applied to the responses"
    notes = [*model.responses.notes, *model._how_fitted[1]]
    return Part(sentences=[f"{done}: {model._preparation}.", *notes])


def test_parts(analysis: Analysis) -> Iterator[Part]:
    """Show the ANOVA table, the effect sizes, and a mixed model's own shares."""
    model, test = analysis.model, analysis.test
    rows = (test or model).table
    notes = []
    if test:
        errors = test.design.error_terms
        notes = [*model.test_notes]
        if any(WEIGHTED in outcome.corrections for outcome in test._outcomes.values()):
            notes.append(VARIANCE_CAUTION)
        if isinstance(model, GLMModel):
            notes += [note for note in test._notes if note not in model.responses.notes]
        rows["units"] = pd.Series({name: in_words(errors[name].units) for name in test.p_values})
    about = (
        "Each row gives a term's share of the variation, summed over all variables. A small p says "
        "that chance alone would seldom give so much."
    )
    yield Part(
        sentences=[about, *notes],
        table=table(rows, "Term", _ANOVA),
        aside="The p-values come from resampling, as the methods describe." * bool(test),
        pictures=[picture("Each term's share of the variation.", viz.percent, test or model)],
    )
    if isinstance(sizes := analysis.sizes, str):
        yield Part(sentences=[sizes] * bool(sizes))
    else:
        about = (
            "Noise alone gives every term some percent of the variation. The corrected percent "
            "takes that off, and estimates the term's share in the population."
        )
        rows = sizes.table
        if (rows["unbiased_percent"] < 0).any():
            about += " Below zero, a term explains less than noise usually does."
        rows["interval"] = intervals(rows)
        headings = {"percent": _PERCENT, "unbiased_percent": "Corrected %"}
        headings["interval"] = "95% interval"
        yield Part("Effect sizes", [about, *sizes.notes], table(rows, "Term", headings))
    if isinstance(model, MixedModel) and test:
        about = (
            "These are the shares of the mixed models, whose effects the scores show. A random "
            "term counts by its variance component."
        )
        headings = {"kind": "Kind", "percent": "% of variance"}
        yield Part(model.method, [about], table(model.table, "Term", headings))


def intervals(rows: pd.DataFrame) -> list[str]:
    """Write the columns ``low`` and ``high`` as one."""
    ends = rows[["low", "high"]].to_numpy(float)
    return ["" if np.isnan(pair).any() else " to ".join(map(number, pair)) for pair in ends]


def diagnostics_part(diagnosis: Diagnosis, copies: list[str]) -> Part:
    """List the checks, and draw the residuals at each level of error."""
    checks = diagnosis.table.set_index("check")
    checks["result"] = np.where(checks["flagged"], "see above", "nothing to act on")
    plots: list[tuple[str, Callable[..., Any]]] = [
        ("If the residuals are normal, the points follow the line.", viz.qq),
        ("If the spread is equal, the groups lie at about the same place.", viz.spread),
    ]
    if diagnosis.order != ROW_ORDER:
        plots.append(("Drift would show as a trend or a step.", viz.drift))
    return Part(
        sentences=[note for note in diagnosis.notes if note not in copies],
        table=table(checks, "Check", {"level": "Of", "result": "Result"}),
        aside="A finding needs a p below about 0.01, and a departure large enough to matter.",
        pictures=[
            picture(caption, plot, diagnosis, level=level)
            for level in diagnosis.residuals
            for caption, plot in plots
        ],
    )
