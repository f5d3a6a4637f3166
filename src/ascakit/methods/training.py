"""What training rows teach about a term: its classes, and what to take off a new sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._groups import first_rows
from ascakit._linalg import transposed
from ascakit._structured import Matrix, dense, low_rank_product
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.effects import EffectMap, regression_effect
from ascakit.design.summary import joined_labels
from ascakit.factorize.effects import errors_and_residuals, variables_of


def unrelated_terms(design: Design, terms: tuple[str, ...]) -> tuple[str, ...]:
    """Name the terms to subtract from a new sample: none, if an interaction is predicted."""
    all_terms, variables = design.terms, set(variables_of(design, terms))
    if any(len(all_terms[name].variables) > 1 for name in terms):
        return ()
    return tuple(
        name
        for name, term in all_terms.items()
        if not (term.random or term.variables & variables or term.contains & set(terms))
    )


def effect_classes(design: Design, terms: tuple[str, ...]) -> pd.Series | None:
    """Give each sample its class. Cells that share one effect, as in a 2 x 2, are one class."""
    if any(design.terms[name].covariates for name in terms):
        return None
    factors = variables_of(design, terms)
    coding = np.hstack([design.matrix(name).to_numpy() for name in terms]).round(9) + 0.0
    rows = first_rows(cell := design.levels(factors))
    pattern = np.sign(coding[rows]) if coding.shape[1] == 1 else coding[rows]
    merged = np.unique(pattern, axis=0, return_inverse=True)[1].ravel()
    labels = design.labels(factors).iloc[rows].reset_index(drop=True).sort_values(factors)
    merged_names: dict[int, list[object]] = {}
    cells = list(labels.itertuples(index=False, name=None))
    named = joined_labels(cells, ":") if len(factors) > 1 else [level for (level,) in cells]
    for position, name in zip(labels.index, named, strict=True):
        merged_names.setdefault(merged[position], []).append(name)
    names = [
        group[0] if len(group) == 1 else " or ".join(map(str, group))
        for group in merged_names.values()
    ]
    codes = pd.Index(list(merged_names)).get_indexer(pd.Index(merged[cell]))
    classes = pd.Categorical.from_codes(codes, pd.Index(names, tupleize_cols=False))
    return pd.Series(classes, design.table.index, name=" + ".join(terms))


def _in_cells(design: Design, effect: EffectMap) -> Matrix:
    return low_rank_product(design.space.basis @ effect.span, effect.estimator)


def _additive_effects(
    design: Design, terms: tuple[str, ...], other: tuple[str, ...]
) -> list[EffectMap]:
    """Return the effects of `terms`, then of `other`, from one model, so that they add up."""
    if design.ss_type not in (1, 2):
        return [design.effect_map([name]) for name in (*terms, *other)]
    space, all_terms = design.space, design.terms
    spans = {
        name: span
        for name, span in space.spans.items()
        if name in terms or all_terms[name].random or not all_terms[name].contains & set(terms)
    }
    return [regression_effect(spans, name, space.basis[0, 0]) for name in (*terms, *other)]


def _to_all_cells(
    design: Design, terms: tuple[str, ...], known_cells: Ints
) -> tuple[Floats, Floats]:
    """Return two factors that carry some terms' effects from the known cells to all cells.

    The effects are the smallest that fit, so a level that is not known gets about the mean.
    """
    all_terms, space = design.terms, design.space
    names = [n for n in all_terms if n in terms or any(n in all_terms[t].contains for t in terms)]
    ones = np.ones((len(space.basis), 1))
    columns = np.hstack([ones[:, :0], *(dense(space.basis @ space.spans[n]) for n in names)])
    columns -= columns[known_cells].mean(axis=0)
    mean = ones[known_cells].T / len(known_cells)
    effects = np.linalg.pinv(columns[known_cells], 1e-10)
    return np.hstack([ones, columns]), np.vstack([mean, effects])


@dataclass(frozen=True, eq=False)
class Training:
    """Linear maps of a fit to some rows. Each has a row for every cell of the whole design.

    Attributes
    ----------
    basis : ndarray
        Its transpose takes the training rows to the coordinates that the other maps apply to.
    removed : ndarray
        What is subtracted from a training row to leave the centred effect plus error.
    baseline : ndarray
        What is subtracted from a new row. It does not depend on the row's level of the term.
    effect_basis, estimator : ndarray
        The centred effect is ``effect_basis @ estimator``.
    mean : ndarray
        The effect's mean is ``mean @ estimator``.
    centre : ndarray
        Gives the mean of the effect plus error, which `removed` takes off too.
    """

    basis: Matrix
    removed: Matrix
    baseline: Matrix
    effect_basis: Floats
    estimator: Floats
    mean: Floats
    centre: Floats

    @classmethod
    def of(cls, design: Design, terms: tuple[str, ...], rows: Ints) -> Self:
        """Derive the maps from the design of the training rows alone."""
        trained = design.take(rows)
        if lost := [name for name in terms if trained.df[name] < design.df[name]]:
            raise InputError(f"A level of {listing(lost)} is left with no sample.")
        space, effect = trained.space, trained.effect_map(terms)
        cells, shares = design.space.cell[rows[first_rows(space.cell)]], space.counts / len(rows)

        place, present = np.zeros((2, len(design.space.basis)), dtype=np.intp)
        place[cells], present[cells] = np.arange(len(cells)), 1

        def placed(values: Matrix) -> Matrix:
            return values[place] * present[:, None]

        def extended(values: Matrix, names: tuple[str, ...]) -> Matrix:
            columns, solver = _to_all_cells(design, names, cells)
            return low_rank_product(columns, solver @ values)

        effect_and_error = _in_cells(
            trained, trained.effect_map([*terms, *errors_and_residuals(design, terms)[:-1]])
        )
        other = unrelated_terms(design, terms)
        effects = _additive_effects(trained, terms, other)
        maps = [_in_cells(trained, part) for part in effects]
        intercept = effects[0].origin + shares @ sum(maps[: len(terms)])
        baseline = sum(
            maps[len(terms) :], low_rank_product(np.ones((len(cells), 1)), intercept[None])
        )
        effect_basis = space.basis @ effect.span
        # A sequential effect is what the term adds to those before it, so it depends on them.
        earlier = [n for t in terms for n in space.adjusted_for[t] if design.ss_type == 1]
        shaping = (*terms, *(name for name in earlier if not design.terms[name].random))
        centred = dense(extended(effect_basis - shares @ effect_basis, shaping))
        centred[cells] = dense(effect_basis - shares @ effect_basis)
        return cls(
            placed(space.basis),
            placed(space.basis - effect_and_error + shares @ effect_and_error),
            extended(baseline, other),
            centred,
            dense(effect.estimator),
            shares @ effect_basis,
            shares @ effect_and_error,
        )

    def split(
        self, values: Floats, cells: Ints, weights: float | Floats = 1
    ) -> tuple[Floats, Floats, Floats]:
        """Return the training rows' coordinates, their predictors, and a root of the effect.

        ``effect_basis @ root`` has the inner products of the effect in as few columns as it has
        degrees of freedom, and PLS needs no more of its targets. A row of weight w stands for
        w² rows, and is w times their mean.
        """
        coordinates = (weights * self.basis[cells]).T @ values
        core = self.estimator @ coordinates
        root = transposed(np.asarray(np.linalg.qr(transposed(core), mode="r")))
        predictors = weights * self.removed[cells] @ -coordinates
        predictors += values
        return coordinates, predictors, root
