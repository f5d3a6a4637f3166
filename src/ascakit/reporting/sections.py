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
    "method": "Test",
    "n_permutations": "Draws",
}


def summary_table(analysis: Analysis) -> Table:
    """Give each tested term its percent, its p-value and its number of responding variables."""
    percent = (analysis.test or analysis.model).table["percent"]
    rows = {
        found.term.name: (
            percent[found.term.name],
            found.p_value,
            None if found.variables is None else len(found.responding),
        )
        for found in analysis.terms
        if not found.untested
    }
    frame = pd.DataFrame([*rows.values()], [*rows], ["percent", "p_value", "count"])
    headings = {"percent": _PERCENT, "p_value": "p", "count": "Responding variables"}
    return table(frame.astype({"count": "Int64"}).dropna(axis=1, how="all"), "Term", headings)


def design_parts(design: Design) -> Iterator[Part]:
    """Say how the columns were read, and draw the terms' structure and any cells."""
    columns = printed_variables(design.factors)
    headings = {name: name.replace("_", " ").capitalize() for name in columns}
    headings |= dict.fromkeys(("n levels", "n_levels"), "Number of levels")
    headings = {name: headings[name] for name in columns}
    balance = f"The design is {balance_note(design.cell_counts, design.balanced)}."
    yield Part(sentences=[balance], table=table(columns, "Column", headings))
    pictures = []
    if len(design.terms) > 1:
        caption = "Each term hangs below those that it contains."
        pictures.append(picture(caption, viz.hasse, design))
    if any(term.factors for term in design.terms.values()):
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
    if test:
        errors = test.design.error_terms
        rows["units"] = pd.Series({name: in_words(errors[name].units) for name in test.p_values})
    about = (
        "Each row gives a term's share of the variation, summed over all variables. A small p says "
        "that chance alone would seldom give so much."
    )
    yield Part(
        sentences=[about, *(model.test_notes if test else [])],
        table=table(rows, "Term", _ANOVA),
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
