"""Everything that the report's template is filled with."""

from typing import Any

import numpy as np

from ascakit import viz
from ascakit._checks import counted
from ascakit._progress import Progress, ProgressOption
from ascakit.design.summary import balance_note, printed_variables
from ascakit.factorize import EffectModel
from ascakit.inference.diagnostics.diagnose import NO_RUN_ORDER, ROW_ORDER, Diagnosis
from ascakit.inference.permutation import PermutationTest
from ascakit.reporting import sections
from ascakit.reporting.figures import picture
from ascakit.reporting.methods import methods_paragraph


def page_content(
    model: EffectModel, test: PermutationTest | None, diagnosis: Diagnosis, progress: ProgressOption
) -> dict[str, Any]:
    """Write the sentences and tables, and draw the figures."""
    design, terms = model.design, []
    with Progress(len(design.terms), "Terms", progress) as bar:
        for name in design.terms:
            terms.append(sections.term_section(model, test, name))
            bar.advance()
    checks, p_values = diagnosis.table, test.p_values if test else {}
    checks["result"] = np.where(checks["flagged"], "see above", "nothing found")
    return {
        "formula": model.formula,
        "size": f"{counted(len(design), 'sample')}, {counted(len(model.variables), 'variable')}",
        "tested": bool(p_values),
        "effects": [name for name, p_value in p_values.items() if p_value <= sections.ALPHA],
        "balance": balance_note(design.cell_counts, design.balanced),
        "factors": sections.table(printed_variables(design.factors), "Column"),
        "design_notes": design.notes,
        "design_pictures": sections.design_pictures(design),
        "preprocessing": str(model.pipeline),
        "data_notes": [*model.responses.notes, *model._how_fitted[1], *model.test_notes],
        "anova": sections.table((test or model).table, "Term"),
        "percent": picture("Each term's share of the variation.", viz.percent, test or model),
        "terms": terms,
        "findings": checks.loc[checks["flagged"], ["check", "finding"]].to_numpy().tolist(),
        "unchecked": [note for note in diagnosis.notes if note not in model.responses.notes],
        "drift_notes": [NO_RUN_ORDER] if diagnosis.order == ROW_ORDER else [],
        "checks": sections.table(
            checks.set_index("check")[["level", "p_value", "result"]], "Check"
        ),
        "diagnostic_pictures": sections.diagnostic_pictures(diagnosis),
        "methods": methods_paragraph(model, test, [term.name for term in terms if term.pictures]),
    }
