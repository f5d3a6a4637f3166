"""The permutation test of each pair of levels."""

from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from ascakit._checks import as_names
from ascakit._groups import combine, constant_within, spans
from ascakit._linalg import complement, joined, row_squares, squared_norm
from ascakit._progress import Progress
from ascakit._structured import dense
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.formula import quoted
from ascakit.factorize.estimates import estimable_in, rank_deficient
from ascakit.factorize.partition import Partition
from ascakit.inference.follow_up.pairs import Pairs
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.hypothesis import Strata, hypothesis_on
from ascakit.inference.resampling.linear_hypothesis import (
    choose_each,
    contrast_hypotheses,
    exact_solution,
    fixed_span,
    leading_term,
)
from ascakit.inference.resampling.terms import FitUnderTest, Outcome, run_together

DETAILS = ["p_minimum", "n_permutations", "exact", "scheme", "corrections"]
_REMEMBERED_LAYOUTS = 32
# Pairs that are tested together share their draws, and each holds a part of the table.
_ENTRIES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class PairLayout:
    """All that a pair's design depends on. Pairs that are laid out alike compare equal.

    Attributes
    ----------
    name : str
        The factor that tells the two levels apart.
    renamed : tuple
        Each variable that varies in the pair, with `name` if it only tells the levels apart, and
        else with its own name.
    columns : tuple
        Each of these names, with the bytes of its factor's codes or its covariate's values.
    """

    n_rows: int
    name: str
    renamed: tuple[tuple[str, str], ...]
    columns: tuple[tuple[str, bytes], ...]

    @classmethod
    def of(cls, design: Design, pairs: Pairs, rows: Ints) -> Self:
        """Describe the samples of one pair."""
        side = combine([pairs.of_sample[rows]], len(rows))
        name = next(f for f in pairs.factors if np.ptp(design.variables[f].codes[rows]))
        renamed, columns = {}, {name: side.tobytes()}
        for key, variable in design.variables.items():
            if (codes := combine([variable.codes[rows]], len(rows))).any():
                renamed[key] = name if constant_within(codes, side) else key
                content = codes if variable.values is None else variable.values[rows]
                columns.setdefault(renamed[key], content.tobytes())
        return cls(len(rows), name, tuple(renamed.items()), tuple(sorted(columns.items())))


def _columns(design: Design, layout: PairLayout, name: str, content: bytes) -> dict[str, Any]:
    if design.variables[name].is_factor:
        return {name: np.frombuffer(content, dtype=np.intp)}
    values = np.frombuffer(content).reshape(layout.n_rows, -1)
    return {f"{name}[{i}]": column for i, column in enumerate(values.T)}


def design_of_pair(design: Design, layout: PairLayout) -> Design | None:
    """Restate the formula for a pair's samples, if they alone can tell its terms apart."""
    name, alias, n_rows = layout.name, dict(layout.renamed), layout.n_rows
    columns = {key: _columns(design, layout, key, content) for key, content in layout.columns}
    written: dict[Any, str] = {(columns[name][name].tobytes(), ()): quoted(name)}
    fixed, compared = {name}, {*written}
    for term in sorted(design.terms.values(), key=lambda term: term.random):
        names = list(dict.fromkeys(alias[v] for v in term.factors + term.covariates if v in alias))
        slopes = tuple(sorted(v for v in names if v in term.covariates))
        levels = combine((columns[v][v] for v in names if v not in slopes), n_rows)
        key = levels.tobytes(), slopes
        # A random term with one sample in each level has become the residuals.
        if not names or (term.random and not slopes and levels.max() == n_rows - 1):
            continue
        if term.random and key in compared:  # each level is a single unit, with no replicate
            return None
        text = ":".join(f"({' + '.join(map(quoted, columns[v]))})" for v in names)
        written.setdefault(key, f"(1|{text})" if term.random else text)
        if not term.random:
            fixed |= {*names} - {*slopes}
            compared |= {key} if name in names else set()
    table = pd.DataFrame({label: x for group in columns.values() for label, x in group.items()})
    numbers = as_names(table.select_dtypes(float).columns)
    table = table.astype({label: "category" for label in table if label not in numbers})
    try:
        return Design(" + ".join(written.values()), table, fixed=sorted(fixed), covariates=numbers)
    except ValueError:
        return None


def _contrast_in_pair(design: Design, contrast: Floats, pair: Design, rows: Ints) -> Floats | None:
    """Estimate the same function of the fixed effects from a pair's own design, if it can be."""
    fixed = fixed_span(design)
    fixed_in_pair = pair.space.row_basis.T @ (design.space.row_basis[rows] @ fixed)
    random = [pair.space.spans[name] for name in pair.random_loadings]
    free = complement(joined(random)) if random else np.eye(len(fixed_in_pair))
    solution = exact_solution(dense(fixed_in_pair.T @ free), contrast @ fixed)
    return None if solution is None else free @ solution


def _schemes_of_term(
    design: Design,
    name: str,
    method: str,
    strata_key: tuple[bytes, tuple[str, ...]],
    exchangeable: bool,
) -> list[Scheme]:
    term, errors = design.terms[name], design.error_terms[name].units
    hypotheses = [hypothesis_on(design, term, error) for error in errors]
    strata = Strata(np.frombuffer(strata_key[0], dtype=np.intp), strata_key[1])
    return choose_each(hypotheses, method, strata, exchangeable)


_Plan: TypeAlias = tuple[FitUnderTest, list[Scheme]]


class _Planner:
    """Plans each pair's test. Pairs that are laid out alike share their design and schemes."""

    def __init__(self, fit: FitUnderTest, pairs: Pairs, method: str, strata: Strata) -> None:
        self.fit, self.pairs, self.method, self.strata = fit, pairs, method, strata
        design = fit.design
        self._design_of = lru_cache(_REMEMBERED_LAYOUTS)(partial(design_of_pair, design))
        self._schemes_of_term = lru_cache(_REMEMBERED_LAYOUTS)(_schemes_of_term)
        # In this order, the layouts do not depend on the order in which samples were listed.
        self._keys = np.array(
            [*(v.codes for v in design.variables.values()), strata.codes, pairs.of_sample]
        )

    def _on_pair_samples(self, pair: int) -> _Plan | None:
        design, pairs, rows = self.fit.design, self.pairs, self.pairs.rows(pair)
        rows = rows[np.lexsort(self._keys[:, rows])]
        layout = PairLayout.of(design, pairs, rows)
        pair_design, name = self._design_of(layout), layout.name
        if (
            pair_design is None
            or (contrast := _contrast_in_pair(design, pairs.contrast(pair), pair_design, rows))
            is None
        ):
            return None
        pair_fit = self.fit.of_rows(rows, pair_design)
        codes, names = combine([self.strata.codes[rows]], len(rows)), self.strata.names
        exchangeable = pair_fit.data.exchangeable
        in_term = contrast @ pair_design.space.hypotheses[name]
        along_term = squared_norm(in_term) / squared_norm(contrast)
        if along_term > 1 - SAME_VALUE:
            schemes = self._schemes_of_term(
                pair_design, name, self.method, (codes.tobytes(), names), exchangeable
            )
        else:  # the means are taken at the weights and covariate values of all samples
            hypotheses = contrast_hypotheses(
                pair_design, leading_term(pair_design, (name,), contrast), contrast
            )
            schemes = choose_each(hypotheses, self.method, Strata(codes, names), exchangeable)
        return (pair_fit, schemes) if schemes else None

    def plan(self, pair: int) -> _Plan:
        """Test a pair on its own samples if they suffice, so other levels' variances do not matter.

        They do not in a Latin square, or where small groups of unequal size need the robust test.
        The difference is then a contrast of the whole model.
        """
        if not self.pairs.estimable[pair]:
            return self.fit, []
        local = self._on_pair_samples(pair)
        named = self.method not in ("auto", "robust")
        if local and (named or all(s.form or s.hypothesis.equal_leverages for s in local[1])):
            return local
        design, contrast = self.fit.design, self.pairs.contrast(pair)
        hypotheses = contrast_hypotheses(
            design, leading_term(design, self.pairs.factors, contrast), contrast
        )
        schemes = choose_each(hypotheses, self.method, self.strata, self.fit.data.exchangeable)
        if local and not (schemes and all(scheme.form for scheme in schemes)):
            return local
        return self.fit, schemes


def outcome_row(outcome: Outcome | None) -> dict[str, Any]:
    """Describe a test, or its absence, by ``p_value``, ``method`` and `DETAILS`."""
    if outcome is None:
        return {
            "p_value": np.nan,
            "p_minimum": np.nan,
            "method": "",
            "exact": False,
            "scheme": "",
            "corrections": "",
        }
    return {
        "p_value": outcome.p_value,
        "p_minimum": outcome.p_minimum,
        "method": outcome.method,
        "n_permutations": len(outcome.null),
        "exact": outcome.exact,
        "scheme": outcome.scheme,
        "corrections": ", ".join(outcome.corrections),
    }


def pair_distances(design: Design, data: Partition, pairs: Pairs) -> tuple[Floats, Ints]:
    """Return the distance between each pair's means, and how many variables cannot add to it."""
    estimator = pairs.means.estimator
    squares, lacking = np.zeros(len(pairs)), np.zeros(len(pairs), dtype=np.intp)
    deficient: list[int] = []
    for columns, fits, null in rank_deficient(design, data):
        contrasts = pairs.differences.of(estimator)
        can_estimate = estimable_in(contrasts, null)
        squares += row_squares(contrasts @ fits * can_estimate)
        lacking += (~can_estimate).sum(axis=1)
        deficient += columns.tolist()
    for pair in range(len(pairs)):
        squares[pair] += np.delete(data.variable_ss(pairs.contrast(pair)[:, None]), deficient).sum()
    estimable = pairs.estimable & (lacking < data.shape[1])
    return np.where(estimable, np.sqrt(np.maximum(squares, 0)), np.nan), lacking * estimable


def permutation_tests(
    fit: FitUnderTest, pairs: Pairs, method: str, strata: Strata, resampling: Resampling
) -> pd.DataFrame:
    """Tabulate each pair's ``p_value``, ``method`` and `DETAILS`."""
    fit.check_method(method)
    planner, rows = _Planner(fit, pairs, method, strata), []
    with Progress(len(pairs), "Pairs", resampling.progress) as bar:
        for some in spans(len(pairs), max(_ENTRIES_AT_ONCE // prod(fit.data.shape), 1)):
            plans = [planner.plan(pair) for pair in range(len(pairs))[some]]
            for pair_fit, schemes in plans:
                pair_fit.check_slopes(schemes)
            for outcomes in run_together(plans, resampling.quiet):
                rows.append(outcome_row(next(iter(outcomes.values()), None)))
            bar.advance(len(plans))
    return pd.DataFrame(rows, columns=["p_value", "method", *DETAILS])
