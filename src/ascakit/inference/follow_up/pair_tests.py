"""The permutation test of each pair of levels."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from ascakit._groups import combine
from ascakit._linalg import column_squares, complement, joined, row_squares, squared_norm
from ascakit._progress import Progress, ProgressOption
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design
from ascakit.design.space import Space
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.estimates import estimable_in, rank_deficient
from ascakit.inference.follow_up.contrast_hypotheses import (
    contrast_hypotheses,
    exact_solution,
    fixed_span,
)
from ascakit.inference.follow_up.pair_designs import PairLayout, design_of_pair
from ascakit.inference.follow_up.pairs import Pairs
from ascakit.inference.follow_up.variable_fits import ROUNDING
from ascakit.inference.resampling.choice import Scheme, choose
from ascakit.inference.resampling.corrections.scaling import is_scaled
from ascakit.inference.resampling.hypothesis import Hypothesis, Strata, hypothesis_on
from ascakit.inference.resampling.terms import Outcome, is_exchangeable, run_tests

DETAILS = ["p_minimum", "n_permutations", "exact", "scheme", "corrections"]
_REMEMBERED_LAYOUTS = 32


@dataclass(frozen=True, eq=False)
class _Plan:
    """What the engine needs to test one pair."""

    design: Design
    data: Decomposition
    schemes: list[Scheme]


def _own_contrast(design: Design, contrast: Floats, own: Design, rows: Ints) -> Floats | None:
    """Estimate the same function of the fixed effects from a pair's own design, if it can be."""
    fixed = fixed_span(design)
    seen = own.space.row_basis.T @ (design.space.row_basis[rows] @ fixed)
    random = [own.space.spans[name] for name in own.random_loadings]
    free = complement(joined(random)) if random else np.eye(len(seen))
    solution = exact_solution(seen.T @ free, contrast @ fixed)
    return None if solution is None else free @ solution


def _own_data(data: Decomposition, rows: Ints, space: Space, rounding: Floats) -> Decomposition:
    values = data.space.row_basis[rows] @ data.coordinates
    values += data.residuals[rows]
    gaps: Bools | None = None
    if data.gaps is not None and data.gaps[rows].any():
        gaps = data.gaps[rows]
    origin, outside = values[0].copy(), None
    values -= origin
    # Samples that were equal must stay so: rounding differs between cells, and would be an effect.
    values[np.abs(values) <= rounding] = 0
    if is_scaled(data):
        every = data.values() if data.gaps is None else np.where(data.gaps, np.nan, data.values())
        outside = np.delete(every, rows, axis=0) - origin
    own = data.like(values, space, gaps)
    return replace(own, scale_power=data.scale_power, rank_step=data.rank_step, outside=outside)


def _schemes(
    stated: list[Hypothesis], method: str, blocks: Strata, exchangeable: bool
) -> list[Scheme]:
    if not all(hypothesis.space.residual_df and hypothesis.df for hypothesis in stated):
        return []
    return [choose(h, method, blocks, exchangeable=exchangeable) for h in stated]


def _schemes_of_term(
    own: Design, name: str, method: str, blocks: tuple[bytes, tuple[str, ...]], exchangeable: bool
) -> list[Scheme]:
    stated = [hypothesis_on(own, own.terms[name], units) for units in own.error_terms[name].units]
    strata = Strata(np.frombuffer(blocks[0], dtype=np.intp), blocks[1])
    return _schemes(stated, method, strata, exchangeable)


class _Planner:
    """Plans each pair's test. Pairs that are laid out alike share their design and schemes."""

    def __init__(
        self, design: Design, data: Decomposition, pairs: Pairs, method: str, blocks: Strata
    ) -> None:
        self.design, self.data, self.pairs, self.blocks = design, data, pairs, blocks
        self.method = method
        self._rounding = ROUNDING * np.sqrt(column_squares(data.coordinates))
        self._design_of = lru_cache(_REMEMBERED_LAYOUTS)(partial(design_of_pair, design))
        self._schemes_of_term = lru_cache(_REMEMBERED_LAYOUTS)(_schemes_of_term)
        # In this order, the layouts do not depend on the order in which samples were listed.
        self._keys = np.array(
            [*(v.codes for v in design.variables.values()), blocks.codes, pairs.of_sample]
        )

    def _on_own_samples(self, pair: int) -> _Plan | None:
        design, pairs, rows = self.design, self.pairs, self.pairs.rows(pair)
        rows = rows[np.lexsort(self._keys[:, rows])]
        layout = PairLayout.of(design, pairs, rows)
        own, name = self._design_of(layout), layout.name
        if (
            own is None
            or (contrast := _own_contrast(design, pairs.contrast(pair), own, rows)) is None
        ):
            return None
        part = _own_data(self.data, rows, own.space, self._rounding)
        codes, names = combine([self.blocks.codes[rows]], len(rows)), self.blocks.names
        exchangeable = is_exchangeable(part)
        along_term = squared_norm(contrast @ own.space.hypotheses[name]) / squared_norm(contrast)
        if along_term > 1 - 1e-12:
            schemes = self._schemes_of_term(
                own, name, self.method, (codes.tobytes(), names), exchangeable
            )
        else:  # the means are taken at the weights and covariate values of all samples
            stated = contrast_hypotheses(own, (name,), contrast)
            schemes = _schemes(stated, self.method, Strata(codes, names), exchangeable)
        return _Plan(own, part, schemes) if schemes else None

    def plan(self, pair: int) -> _Plan:
        """Test a pair on its own samples if they suffice, so that others' noise cannot reach it.

        They do not in a Latin square, or where small groups of unequal size need the robust test.
        The difference is then a contrast of the whole model.
        """
        if not self.pairs.estimable[pair]:
            return _Plan(self.design, self.data, [])
        own, data = self._on_own_samples(pair), self.data
        named = self.method not in ("auto", "robust")
        if own and (named or all(s.form or s.hypothesis.equal_leverages for s in own.schemes)):
            return own
        stated = contrast_hypotheses(self.design, self.pairs.factors, self.pairs.contrast(pair))
        schemes = _schemes(stated, self.method, self.blocks, is_exchangeable(data))
        if own and not (schemes and all(scheme.form for scheme in schemes)):
            return own
        return _Plan(self.design, data, schemes)


def _outcome_row(outcome: Outcome | None) -> dict[str, Any]:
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


def pair_distances(design: Design, data: Decomposition, pairs: Pairs) -> tuple[Floats, Ints]:
    """Return the distance between each pair's means, and how many variables cannot add to it."""
    estimator = pairs.means.estimator
    means, ends = estimator @ data.coordinates, zip(pairs.first, pairs.second, strict=True)
    squares, lacking = np.zeros(len(pairs)), np.zeros(len(pairs), dtype=np.intp)
    for columns, fits, null in rank_deficient(design, data):
        contrasts, means[:, columns] = pairs.differences.of(estimator), 0
        known = estimable_in(contrasts, null)
        squares += row_squares(contrasts @ fits * known)
        lacking += (~known).sum(axis=1)
    squares += [data.column_ss(means[[i]] - means[[j]]).sum() for i, j in ends]
    estimable = pairs.estimable & (lacking < data.shape[1])
    return np.where(estimable, np.sqrt(np.maximum(squares, 0)), np.nan), lacking * estimable


def permutation_tests(
    design: Design,
    data: Decomposition,
    pairs: Pairs,
    method: str,
    blocks: Strata,
    draws: tuple[int, int],
    progress: ProgressOption,
) -> pd.DataFrame:
    """Tabulate ``p_value``, ``method`` and `DETAILS`. `draws` are a count and a seed."""
    planner, rows, (count, seed) = _Planner(design, data, pairs, method, blocks), [], draws
    with Progress(len(pairs), "Pairs", progress) as bar:
        for plan in map(planner.plan, range(len(pairs))):
            found = run_tests(plan.design, plan.data, plan.schemes, n_permutations=count, seed=seed)
            rows.append(_outcome_row(next(iter(found.values()), None)))
            bar.advance()
    return pd.DataFrame(rows, columns=["p_value", "method", *DETAILS])
