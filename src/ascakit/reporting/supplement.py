"""Every result of a model as tables, named as the sheets of a workbook."""

import re
from collections.abc import Iterator
from itertools import count
from typing import TypeAlias

import pandas as pd

from ascakit._progress import ProgressOption
from ascakit._types import Seed
from ascakit.design.expressions import columns_used
from ascakit.design.formula import parse
from ascakit.design.variables import column_labels
from ascakit.factorize import EffectModel
from ascakit.factorize.glm.model import GLMModel
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.inference.permutation import PermutationTest
from ascakit.reporting.analysis import Analysis, Curves, Moderate, TermResults
from ascakit.reporting.methods import methods_sentences
from ascakit.reporting.references import cited_in

# A table's kind, what it holds, and the table.
_Sheet: TypeAlias = tuple[str, str, pd.DataFrame]

_LONGEST_NAME = 31
# What Excel refuses in a name, and what XML does. Excel refuses a quote only at the ends.
_REFUSED = re.compile(r"[\[\]*?/\\'\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_MOST_COMPONENTS = 10


def sheet_name(wanted: str, taken: set[str]) -> str:
    """Return a valid name that differs from those `taken` even without case, and add it to them."""
    plain = " ".join(_REFUSED.sub(" ", wanted.replace(":", " x ")).split())
    for number in count(1):
        suffix = f" ({number})" * (number > 1)
        # Excel counts in UTF-16, where an emoji takes two places.
        start = plain.encode("utf-16-le")[: 2 * (_LONGEST_NAME - len(suffix))]
        name = start.decode("utf-16-le", "ignore").rstrip() + suffix
        if name.casefold() not in taken:
            break
    taken.add(name.casefold())
    return name


def _of_model(analysis: Analysis) -> Iterator[_Sheet]:
    model, test, design = analysis.model, analysis.test, analysis.model.design
    sentences = methods_sentences(analysis)
    yield "Methods", "What was done, a sentence to a row.", _numbered("sentence", sentences)
    yield "References", "Their sources.", _numbered("source", cited_in(" ".join(sentences)))
    yield "Factors", "How each column of the design was read.", design.factors
    yield "Samples", "Each sample's design.", _samples(model)
    table = test.table.join(test.details) if test else model.table
    yield "Terms", "Each term's share of the variation, and its test on all variables.", table
    if isinstance(model, MixedModel):
        yield "Mixed model", "Each term's percent of the variance in the mixed models.", model.table
        yield "Variance components", "Of each mixed model.", model.variance_components.T
    if isinstance(model, GLMModel):
        yield "Deviances", "What each term explains of each variable.", model.deviances
    if not isinstance(sizes := analysis.sizes, str):
        about = "Each term's percent less what noise adds, with a 95% interval from low to high."
        yield "Effect sizes", " ".join([about, *sizes.notes]), sizes.table
    if not isinstance(diagnosis := analysis.diagnosis, str):
        about = "The checks of the assumptions."
        yield "Diagnostics", " ".join([about, *diagnosis.notes]), diagnosis.table


def _samples(model: EffectModel) -> pd.DataFrame:
    """Tabulate the formula's columns alone: the design's others may be private."""
    table, codes = model.design.table, parse(model.design.formula).codes
    labels = column_labels(table)
    used = dict.fromkeys(labels[name] for code in codes for name in columns_used(code, labels))
    return table[[*used]].set_axis(model.samples)


def _numbered(heading: str, lines: list[str]) -> pd.DataFrame:
    return pd.DataFrame({heading: lines}, range(1, len(lines) + 1))


def _of_term(model: EffectModel, found: TermResults) -> Iterator[_Sheet]:
    if found.variables is not None:
        about = "Each variable's largest comparison and its test, strongest first. p_adjusted is"
        yield "Variables", f"{about} the false discovery rate.", found.variables
    if found.fitted and not found.term.covariates:
        means = model.marginal_means(found.term.name, units="data")
        about = f"Marginal means in the data's units. {means.attrs.get('note', '')}".strip()
        yield "Means", about, pd.DataFrame(means.T)
    if found.pairs:
        about = f"Levels of {found.pairs.title}, on all variables. p_adjusted is by Holm's method."
        yield "Pairs", about, found.pairs.table
    if found.regions:
        about = "Each run of variables above the threshold, with its family-wise p-value."
        yield "Regions", about, found.regions.table
    if not (fitted := found.fitted):
        return
    percent = 100 * fitted.explained_variance_ratio.iloc[:_MOST_COMPONENTS]
    shares = ", ".join(f"{name} {share:.3g}%" for name, share in percent.items())
    yield "Loadings", f"Of the effect's components: {shares}.", fitted.loadings[percent.index]
    scores = [
        fitted.scores[percent.index].add_suffix(" fitted"),
        fitted.augmented_scores[percent.index].add_suffix(" with error"),
    ]
    about = "Fitted scores separate the levels of wide data even in pure noise"
    if found.validated:
        scores.append(found.validated.augmented_scores.add_suffix(" cross-validated"))
        about += "; cross-validated ones do not"
    yield "Scores", f"{about}.", pd.concat(scores, axis=1)


def tables(
    model: EffectModel,
    test: PermutationTest | None = None,
    rng: Seed = 0,
    *,
    order: str | None = None,
    moderate: Moderate = "auto",
    curves: Curves = "auto",
    progress: ProgressOption = "auto",
) -> dict[str, pd.DataFrame]:
    """Return everything for a paper's supplement, as tables by their Excel sheet names.

    They hold the numbers of :func:`report`, for all variables.

    Parameters
    ----------
    model : EffectModel
    test, rng, order, moderate, curves, progress
        As in :func:`report`.

    Returns
    -------
    dict of DataFrame
        First ``"Contents"``, which gives each other table's term and says what it holds. A table
        that does not suit the model is left out. Keys are valid sheet names that differ even
        without case, so a term's name may be changed or cut short in them.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.tables(model)["Variables genotype x diet"].shape
    (141, 8)
    """
    analysis = Analysis.of(
        model, test, rng, order=order, moderate=moderate, curves=curves, progress=progress
    )
    sheets = [("", sheet) for sheet in _of_model(analysis)]
    sheets += [
        (each.term.name, sheet) for each in analysis.terms for sheet in _of_term(model, each)
    ]
    taken: set[str] = set()
    names = [sheet_name(f"{kind} {term}", taken) for term, (kind, _, _) in sheets]
    contents = pd.DataFrame(
        [(term, about) for term, (_, about, _) in sheets],
        pd.Index(names, name="sheet"),
        ["term", "content"],
    )
    return {"Contents": contents} | {
        name: table for name, (_, (_, _, table)) in zip(names, sheets, strict=True)
    }
