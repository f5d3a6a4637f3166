"""Everything that the report's template is filled with."""

from typing import Any

from ascakit._checks import counted
from ascakit.inference.diagnostics.diagnose import NO_RUN_ORDER, ROW_ORDER
from ascakit.reporting import sections
from ascakit.reporting.analysis import Analysis
from ascakit.reporting.methods import methods_sentences
from ascakit.reporting.parts import Part
from ascakit.reporting.quality import QualityControls, quality_part
from ascakit.reporting.references import cited_in
from ascakit.reporting.term_sections import term_section


def _diagnostics(analysis: Analysis) -> dict[str, Any]:
    if isinstance(diagnosis := analysis.diagnosis, str):
        return {"findings": [], "drift_notes": [], "checks": Part(sentences=[diagnosis])}
    checks = diagnosis.table
    return {
        "findings": checks.loc[checks["flagged"], ["check", "finding"]].to_numpy().tolist(),
        "drift_notes": [NO_RUN_ORDER] if diagnosis.order == ROW_ORDER else [],
        "checks": sections.diagnostics_part(diagnosis, analysis.model.responses.notes),
    }


def page_content(analysis: Analysis, controls: QualityControls | None) -> dict[str, Any]:
    """Write the sentences and tables, and draw the figures."""
    model, design = analysis.model, analysis.model.design
    diagnostics = _diagnostics(analysis)  # first, as it may refuse the run order
    methods = " ".join(methods_sentences(analysis))
    if controls and controls.corrected:
        methods = f"Drift was corrected with {len(controls):,} pooled QC samples. {methods}"
    return diagnostics | {
        "formula": model.formula,
        "size": f"{counted(len(design), 'sample')}, {counted(len(model.variables), 'variable')}",
        "tested": bool(analysis.test),
        "effects": [found.term.name for found in analysis.terms if found.has_effect],
        "summary": sections.summary_table(analysis),
        "design": [*sections.design_parts(design)],
        "data": [sections.data_part(model), *([quality_part(controls)] if controls else [])],
        "tests": [*sections.test_parts(analysis)],
        "terms": [term_section(analysis, found, controls) for found in analysis.terms],
        "methods": methods,
        "references": cited_in(methods),
    }
