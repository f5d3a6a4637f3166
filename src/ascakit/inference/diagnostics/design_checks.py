"""Checks that need no test: balance, confounding, and variables that dominate."""

from collections.abc import Iterator

import numpy as np

from ascakit._checks import counted, listing
from ascakit._groups import constant_within
from ascakit._linalg import extension
from ascakit._structured import dense
from ascakit.design import Design
from ascakit.design.formula import quoted
from ascakit.design.terms import Term
from ascakit.factorize import ASCAModel
from ascakit.inference.diagnostics.findings import Verdict
from ascakit.inference.diagnostics.omissions import Candidate

_UNEVEN = 4
_MOST_OVERLAP = 0.5
_DOMINANT_RATIO, _MOST_DOMINANT = 10, 10


def _fixed_terms(design: Design) -> list[Term]:
    return [term for term in design.terms.values() if not (term.random or term.nested)]


def check_balance(design: Design) -> Verdict:
    """Look for a term with empty cells, or with very uneven ones."""
    variables = design.variables
    for term in _fixed_terms(design):
        if term.covariates:
            continue
        counts = np.bincount(design.levels(term.factors))
        empty = int(np.prod([len(variables[f].levels) for f in term.factors])) - len(counts)
        if empty and not term.within:
            finding = (
                f"{term.name} has {counted(empty, 'empty cell')}, so only part of it can be "
                "estimated. Interpret it for the observed cells alone, or leave out it and any "
                "term that contains it."
            )
            return Verdict("balance", finding=finding)
        if counts.max() >= _UNEVEN * counts.min():
            finding = (
                f"The cells of {term.name} hold from {counts.min():,} to {counts.max():,} samples. "
                "Keep the default test, do not add up the percents, and treat the smallest cells "
                "with caution."
            )
            return Verdict("balance", finding=finding)
    return Verdict("balance")


def _overlaps(design: Design) -> Iterator[str]:
    """Describe each term whose squared canonical correlation with the others exceeds one half."""
    space, terms = design.space, _fixed_terms(design)
    for term in terms:
        margins = space.span(term.contains)
        basis = extension(margins, space.spans[term.name])
        others = [t.name for t in terms if t is not term and term.name not in t.contains]
        shared = extension(margins, space.span([*others, *term.contains])).T @ basis
        if (
            shared.size
            and (overlap := np.linalg.norm(dense(shared), 2) ** 2) > _MOST_OVERLAP + 1e-9
        ):
            partner = max(
                others, key=lambda name: np.linalg.norm(dense(space.spans[name].T @ basis))
            )
            yield (
                f"{term.name} is partly confounded with {partner}: other terms explain "
                f"{overlap:.0%} of one of its contrasts. Interpret them together; a large p-value "
                "for either does not show that it has no effect."
            )


def _aliases(design: Design, candidates: list[Candidate]) -> Iterator[str]:
    for term in _fixed_terms(design):
        if term.covariates:
            continue
        levels = design.levels(term.factors)
        for other in candidates:
            codes = other.codes if other.check == "omitted column" else None
            if codes is None or codes.max() != levels.max() or not constant_within(levels, codes):
                continue
            if len(term.factors) == 1:
                cure = "report the effect as that of both."
            else:
                cure = (
                    "the samples of a cell are no independent replicates, and all p-values may be "
                    f"too small: if it marks tanks, cages or plots, replace {term.name} by "
                    f"(1|{quoted(other.name)})."
                )
            yield (
                f"The column {other.name!r} groups the samples exactly as {term.name} does, so no "
                f"analysis can tell them apart. Unless it is only another name for {term.name}, "
                + cure
            )


def check_confounding(design: Design, candidates: list[Candidate]) -> Verdict:
    """Look for terms that stand in for each other, or for a column outside the formula."""
    findings = [next(_overlaps(design), ""), next(_aliases(design, candidates), "")]
    return Verdict("confounding", finding=" ".join(filter(None, findings)))


def check_dominance(model: ASCAModel, alpha: float) -> Verdict:
    """Look for a few variables that hold half of the residual variance."""
    from scipy.special import fdtrc

    data = model.decomposition
    # With equal total variances, small residual variances only mark large effects.
    if np.all(data.scale_power == 1) or (data.rank_step is not None and data.rank_step.all()):
        return Verdict("dominant variables")
    variances, df = data.residual_variances, model.design.space.residual_df
    order = np.argsort(-variances, kind="stable")[: np.count_nonzero(variances)]
    if len(order) < 2 or not data.residual_ss:
        return Verdict("dominant variables")
    shares = variances[order] / variances.sum()
    count = int(np.searchsorted(shares.cumsum(), 0.5)) + 1
    if count > min(max(len(order) // 10, 1), _MOST_DOMINANT):
        return Verdict("dominant variables")
    ratio = shares[:count].mean() / shares[count:].mean()
    # With few degrees of freedom, chance alone makes variances this uneven.
    if ratio < _DOMINANT_RATIO or len(order) * fdtrc(df, df, ratio) > alpha:
        return Verdict("dominant variables")
    finding = (
        f"{shares[:count].sum():.0%} of the residual variance comes from {count} of "
        f"{len(variances):,} variables: {listing(model.variables[order[:count]], _MOST_DOMINANT)}. "
        "The tests and components say little about the others. If all should count, fit "
        'again with scale="auto".'
    )
    return Verdict("dominant variables", finding=finding)
