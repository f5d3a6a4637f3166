"""What the report shows of one term: its test, scores, pairs, regions and variables."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from ascakit import viz
from ascakit._checks import counted
from ascakit.inference.follow_up.pairwise import Pairwise
from ascakit.inference.follow_up.regions import Regions
from ascakit.inference.permutation import PermutationTest
from ascakit.reporting.analysis import ALPHA, Analysis, TermResults
from ascakit.reporting.figures import Picture, picture
from ascakit.reporting.parts import Part, table
from ascakit.reporting.quality import QualityControls
from ascakit.reporting.sections import intervals
from ascakit.viz.style import label_text

# Three crossed factors. With more terms, figures of null terms would bury those of the effects.
_FEW_TERMS = 7
_COMPONENTS, _ROWS = 2, 10


@dataclass(frozen=True)
class TermSection:
    """What is said and shown of one term."""

    name: str
    parts: list[Part]


def term_section(
    analysis: Analysis, found: TermResults, controls: QualityControls | None
) -> TermSection:
    """Show all that was found of a term."""
    test, parts = analysis.test, []
    if test is None or found.untested:
        parts.append(Part(sentences=[f"The term was not tested. {found.untested}"]))
    else:
        sentences = [_verdict(test, found), *found.remarks]
        parts += [Part(sentences=sentences), _scores(analysis, test, found, controls)]
    if found.pairs:
        parts.append(_pairs(found.pairs))
    if found.regions:
        parts.append(_regions(found.regions))
    if found.variables is not None:
        parts += _variables(analysis, found, found.variables)
    return TermSection(found.term.name, parts)


def _verdict(test: PermutationTest, found: TermResults) -> str:
    name = found.term.name
    details = test.details.loc[name]
    floor = ", the smallest that its draws allow" if details["at_minimum"] else ""
    judgement = f"The data {'' if found.has_effect else 'do not '}show an effect at the 5% level."
    if details["p_minimum"] > ALPHA:
        judgement = "With these samples and draws, no effect could reach the 5% level."
    percent = test.table["percent"].loc[name]
    return f"{percent:.3g}% of the variation, p = {found.p_value:.3g}{floor}. {judgement}"


def _scores(
    analysis: Analysis, test: PermutationTest, found: TermResults, controls: QualityControls | None
) -> Part:
    """Show a term's separation only with its p-value and, but for a GLM, its cross-validation."""
    if found.term.random:
        return Part(sentences=["A random term has no scores here: its levels are only a sample."])
    if found.not_validated:
        why = "No scores are shown, because they cannot be checked against chance."
        return Part(sentences=[f"{why} {found.not_validated}"])
    pictures = []
    if validated := found.validated:
        caption = f"Cross-validated scores, leaving out {validated.scheme}."
        pictures.append(
            picture(f"{caption} Judge the separation here.", viz.scores, validated, test=test)
        )
    if not (found.has_effect or (validated and len(analysis.terms) <= _FEW_TERMS)):
        why = "Its fitted scores and loadings may be only noise, and are left out."
        return Part(sentences=[why], pictures=pictures)
    return Part(pictures=[*pictures, *_fitted_pictures(analysis, test, found, controls)])


def _fitted_pictures(
    analysis: Analysis, test: PermutationTest, found: TermResults, controls: QualityControls | None
) -> Iterator[Picture]:
    assert found.fitted is not None
    components = found.fitted.explained_variance_ratio.index[:_COMPONENTS]
    caption = (
        "Fitted scores. These axes were chosen to separate the levels, and with many variables do "
        "so even in pure noise."
    )
    if not found.validated:
        caption += " A GLM has no cross-validated scores, so judge the effect by its p-value."
    projected = None
    if controls and not (found.term.covariates and len(components) == 1):
        projected = {
            "QC": analysis.model.transform(controls.given, found.term.name, len(components))
        }
        caption += " The QC samples had no part in the fit, and show the analytical scatter."
    yield picture(caption, viz.scores, found.fitted, test=test, projected=projected)
    caution = "" if found.has_effect else " Without an effect, they may be only noise."
    for component in components:
        caption = f"Loadings: how much each variable counts in {component}.{caution}"
        yield picture(caption, viz.loadings, found.fitted, components=component)


def _pairs(pairs: Pairwise) -> Part:
    rows, n_by = pairs.table, len(pairs.by)
    labels = rows.iloc[:, : n_by + 2].itertuples(index=False, name=None)
    results = rows.iloc[:, n_by + 2 :].set_axis(
        [
            f"{label_text(tuple(within))}: " * bool(n_by) + f"{first} vs {second}"
            for *within, first, second in labels
        ]
    )
    differ, tested = int((results["p_adjusted"] <= ALPHA).sum()), int(results["p_value"].count())
    headings = {"distance": "Distance", "p_value": "p", "p_adjusted": "Adjusted p"}
    aside = "Distance is that between the two means, over all preprocessed variables."
    if results["at_minimum"].any():
        aside += f" The draws allow no p below {results['p_minimum'].min():.2g}."
    return Part(
        "Which levels differ",
        [f"Levels of {pairs.title}: {differ} of {counted(tested, 'pair')} differ at the 5% level."],
        table(results, "Pair", headings),
        " ".join([aside, *pairs._notes]),
    )


def _regions(regions: Regions) -> Part:
    rows = regions.table
    rows = rows[rows["p_value"] <= ALPHA]
    if rows.empty:
        return Part("Where it acts", ["No region is significant at the 5% level."])
    about = (
        f"It acts in {counted(len(rows), 'region')}, at a family-wise level of 5%. The effect lies "
        "somewhere in each; their edges are not tested."
    )
    about += f" The {_ROWS} strongest are listed." * (len(rows) > _ROWS)
    rows = rows.nlargest(_ROWS, "mass").sort_index()
    ends = rows[["start", "end"]].itertuples(index=False, name=None)
    rows = rows.set_axis([" to ".join(map(label_text, pair)) for pair in ends])
    headings = {"n_variables": "Variables", "mass": "Sum of F", "p_value": "p"}
    if regions.means is None:
        pictures = [picture("Each variable's F, with the regions shaded.", viz.regions, regions)]
    else:
        pictures = [
            picture("Mean curves, with the regions shaded.", viz.regions, regions),
            picture("The same, less their average.", viz.regions, regions, kind="effects"),
        ]
    return Part("Where it acts", [about], table(rows, "Region", headings), pictures=pictures)


def _variables(analysis: Analysis, found: TermResults, every: pd.DataFrame) -> Iterator[Part]:
    rows, tested = found.responding, int(every["p_value"].count())
    about = (
        f"Tested one by one, {len(rows):,} of {counted(tested, 'variable')} respond at a false "
        "discovery rate of 5%."
    )
    if untested := len(every) - tested:
        about += f" Another {untested:,} could not be tested."
    if rows.empty or found.regions:  # a list of neighbouring points would add nothing
        yield Part("Which variables respond", [about])
        return
    about += f" The {_ROWS} strongest are listed." * (len(rows) > _ROWS)
    rows, pictures = rows.head(_ROWS), []
    headings = {"p_value": "p", "p_adjusted": "Adjusted p"}
    aside = ""
    if rows["estimate"].notna().any():
        measures = rows["measure"].unique()
        size = {"estimate": measures[0][0].upper() + measures[0][1:]}
        if len(measures) > 1:
            size = {"estimate": "Estimate", "measure": "Measure"}
        if "low" in rows:
            rows = rows.assign(interval=intervals(rows))
        headings = {"comparison": "Comparison", **size, "interval": "95% interval"} | headings
        if every["comparison"].replace("", None).nunique() > 1:
            aside = "The p-value is of the whole term. Each variable shows its largest comparison."
        if len(every) > _ROWS:
            caption = "Each variable's p-value against the size of its effect."
            pictures.append(picture(caption, viz.volcano, analysis.variables, term=found.term.name))
    yield Part(
        "Which variables respond", [about], table(rows, "Variable", headings), aside, pictures
    )
