"""What the report shows of one term: its test, scores, pairs, regions and variables."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascakit import viz
from ascakit._checks import counted
from ascakit.design import Term
from ascakit.design.summary import levels_of
from ascakit.factorize import EffectModel
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.inference.follow_up.anova import Anova
from ascakit.inference.follow_up.pairwise import Pairwise
from ascakit.inference.follow_up.regions import Regions
from ascakit.inference.permutation import PermutationTest
from ascakit.inference.summaries import SUMMARY_ALPHA
from ascakit.preprocess.spectral_axis import positions
from ascakit.reporting.analysis import Analysis, TermResults
from ascakit.reporting.figures import Picture, picture
from ascakit.reporting.parts import Part, Table, table
from ascakit.reporting.quality import QualityControls
from ascakit.reporting.sections import intervals
from ascakit.viz.style import label_text

# Three crossed factors. With more terms, figures of null terms would bury those of the effects.
_FEW_TERMS = 7
_COMPONENTS, _ROWS, _NAMED_POINTS = 2, 10, 5
_CROSSED = "Each entry is the adjusted p-value of the levels in its row and column."
_INTERACTION = "(a - b) x (c - d) is the difference a - b at c, less that at d."
_DISTANCE = "Distance is that between the two means, over all preprocessed variables."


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
        parts.append(_pairs(found.pairs, found.pair_tests))
    if found.regions:
        parts.append(_regions(found.regions))
    if found.variables is not None:
        parts.append(_variables(analysis, found, found.variables))
    return TermSection(found.term.name, parts)


def _verdict(test: PermutationTest, found: TermResults) -> str:
    name = found.term.name
    details = test.details.loc[name]
    floor = ", the smallest that its draws allow" if details["at_minimum"] else ""
    judgement = f"The data {'' if found.has_effect else 'do not '}show an effect at the 5% level."
    if details["p_minimum"] > SUMMARY_ALPHA:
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


def _course(model: EffectModel, term: Term) -> str | None:
    """Find the numbered levels, such as visits, along which to follow an effect's scores.

    Those of a main effect may be mere batches, unless the model is one for repeated measures.
    """
    if term.covariates or term.has_units:
        return None
    if len(term.factors) != 2 and not (len(term.factors) == 1 and isinstance(model, MixedModel)):
        return None
    levels = {name: levels_of(model.design.variables[name]) for name in term.factors}
    numbered = [name for name, own in levels.items() if len(own) > 2 and positions(own) is not None]
    return max(numbered, key=lambda name: len(levels[name]), default=None)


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
        caption += " The QC samples had no part in the fit. Their spread is the analytical noise."
    yield picture(caption, viz.scores, found.fitted, test=test, projected=projected)
    if found.has_effect and (along := _course(analysis.model, found.term)):
        for component in components:
            caption = f"The levels' fitted scores on {component}, along {along}."
            caption += " The main effects are left out." * (len(found.term.contains) > 1)
            options = {"along": along, "components": component, "augmented": False}
            yield picture(caption, viz.score_profile, found.fitted, **options)
    caution = "" if found.has_effect else " Without an effect, they may be only noise."
    for component in components:
        caption = f"Loadings: how much each variable counts in {component}.{caution}"
        yield picture(caption, viz.loadings, found.fitted, components=component)


def _pair_table(pairs: Pairwise, tests: pd.DataFrame) -> tuple[Table, str]:
    """List the pairs, or if they are many, cross the levels. Also say what the numbers are."""
    labels = [*pairs.table.iloc[:, : len(pairs.by) + 2].itertuples(index=False, name=None)]
    if not pairs.by and len(labels) > _ROWS:
        firsts, seconds = (dict.fromkeys(map(str, side)) for side in zip(*labels, strict=True))
        crossed = pd.DataFrame(np.nan, [*seconds], [*firsts])
        for (first, second), p in zip(labels, tests["p_adjusted"], strict=True):
            crossed.loc[str(second), str(first)] = p
        return table(crossed, pairs.term, {name: name for name in firsts}), _CROSSED
    names = [
        f"{first} vs {second}"
        + "".join(f", {name} {level}" for name, level in zip(pairs.by, within, strict=True))
        for *within, first, second in labels
    ]
    headings = {"distance": "Distance", "p_value": "p", "p_adjusted": "Adjusted p"}
    return table(tests.set_axis(names), "Pair", headings), _DISTANCE


def _pairs(pairs: Pairwise, tests: pd.DataFrame) -> Part:
    differ, tested = (tests["p_adjusted"] <= SUMMARY_ALPHA).sum(), int(tests["p_value"].count())
    about = (
        f"Levels of {pairs.title}, on all variables together. Different at the 5% level: "
        f"{differ} of {counted(tested, 'pair')}."
    )
    shown, aside = _pair_table(pairs, tests)
    if tests["at_minimum"].any():
        aside += " The smallest p-values are as small as the draws allow."
    return Part("Which levels differ", [about], shown, " ".join([aside, *pairs._notes]))


def _regions(regions: Regions) -> Part:
    rows = regions.table
    rows = rows[rows["p_value"] <= SUMMARY_ALPHA]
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


def _variables(analysis: Analysis, found: TermResults, every: pd.DataFrame) -> Part:
    heading, rows, tested = "Which variables respond", found.responding, every["p_value"].count()
    about = (
        f"Tested one by one, at a false discovery rate (FDR) of 5%: {len(rows):,} of "
        f"{counted(int(tested), 'variable')}."
    )
    if untested := len(every) - tested:
        about += f" Another {untested:,} could not be tested."
    if len(rows) and found.p_value is not None and not found.has_effect:
        about += " An effect on few variables can be lost in the test of all together."
    if rows.empty or found.regions:  # a list of neighbouring points would add nothing
        return Part(heading, [about])
    about += f" The {_ROWS} strongest are listed." * (len(rows) > _ROWS)
    rows, pictures, asides = rows.head(_ROWS), [], []
    headings = {"p_value": "p", "p_adjusted": "Adjusted p"}
    if rows["estimate"].notna().any():
        measure, *others = rows["measure"].unique()
        size = {"estimate": measure[0].upper() + measure[1:]}
        if others:
            size = {"estimate": "Estimate", "measure": "Measure"}
        if "low" in rows:
            rows = rows.assign(interval=intervals(rows))
        headings = {"comparison": "Comparison", **size, "interval": "95% interval"} | headings
        if found.term.factors:
            crossed = len(found.term.factors) > 1 and not found.term.has_units
            asides.append(_INTERACTION if crossed else "In a - b, level a is compared with b.")
        if len({*every["comparison"]} - {""}) > 1:
            asides.append("Each variable has its largest comparison, and the whole term's p-value.")
        if len(every) > _ROWS:
            caption = "Each variable's p-value against the size of its effect."
            options = {"term": found.term.name, "top": _NAMED_POINTS}
            pictures.append(picture(caption, viz.volcano, analysis.variables, **options))
    if isinstance(analysis.variables, Anova):
        asides.append("These tests assume normal errors of equal spread; see the diagnostics.")
    return Part(heading, [about], table(rows, "Variable", headings), " ".join(asides), pictures)
