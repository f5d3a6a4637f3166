"""Predicting an effect from samples: what is trained on, and what is taken off a new sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ascakit._checks import listing
from ascakit._groups import first_rows
from ascakit._linalg import flipped
from ascakit._structured import thin_product
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.effects import EffectMap, regression_effect
from ascakit.design.summary import joined_labels
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.effects import error_parts, variables_of


def noise_terms(design: Design, terms: tuple[str, ...]) -> tuple[str, ...]:
    """Name the noise that an effect has to emerge from: its error term and the residuals."""
    return tuple(dict.fromkeys([*error_parts(design, terms), RESIDUALS]))


def unrelated_terms(design: Design, terms: tuple[str, ...]) -> tuple[str, ...]:
    """Name the terms that are taken off a new sample: none, if an interaction is predicted."""
    known, own = design.terms, set(variables_of(design, terms))
    if any(len(known[name].variables) > 1 for name in terms):
        return ()
    return tuple(
        name
        for name, term in known.items()
        if not (term.random or term.variables & own or term.contains & set(terms))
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
    parts: dict[int, list[object]] = {}
    cells = list(labels.itertuples(index=False, name=None))
    named = joined_labels(cells, ":") if len(factors) > 1 else [level for (level,) in cells]
    for position, name in zip(labels.index, named, strict=True):
        parts.setdefault(merged[position], []).append(name)
    names = [part[0] if len(part) == 1 else " or ".join(map(str, part)) for part in parts.values()]
    codes = pd.Index(list(parts)).get_indexer(pd.Index(merged[cell]))
    classes = pd.Categorical.from_codes(codes, pd.Index(names, tupleize_cols=False))
    return pd.Series(classes, design.table.index, name=" + ".join(terms))


def _as_text(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


def cells_like(design: Design, table: pd.DataFrame, terms: tuple[str, ...]) -> Ints:
    """Find, for each row of a new table, a cell with the same values of some terms' variables."""
    cure = (
        "Unless the data are centred within levels, you can leave design= out, which keeps the "
        "other terms' effects in the new samples."
    )
    names, variables = variables_of(design, terms), design.variables
    columns, rows = [variables[name].column for name in names], first_rows(design.levels(names))
    if computed := [name for name in names if variables[name].column is None]:
        raise ValueError(f"The effect of {listing(computed)} is not known for new rows. {cure}")
    if absent := [column for column in columns if column not in table]:
        raise ValueError(
            f"design= lacks {listing(absent)}, whose effect is to be taken off. Add it."
        )
    known, wanted = (
        pd.MultiIndex.from_frame(part[columns].astype(object).map(_as_text))
        for part in (design.table.iloc[rows], table)
    )
    if ((found := known.get_indexer(wanted)) < 0).any():
        unseen = listing(", ".join(values) for values in wanted[found < 0].unique())
        raise ValueError(f"No training sample has {listing(columns)} = {unseen}. {cure}")
    return np.asarray(design.space.cell[rows[found]])


def _in_cells(design: Design, effect: EffectMap) -> Floats:
    return thin_product(design.space.basis @ effect.span, effect.estimator)


def _additive_effects(
    design: Design, terms: tuple[str, ...], other: tuple[str, ...]
) -> list[EffectMap]:
    """Return the effects of `terms`, then of `other`, from one model, so that they add up."""
    if design.ss_type not in (1, 2):
        return [design.effect_map([name]) for name in (*terms, *other)]
    space, known = design.space, design.terms
    spans = {
        name: span
        for name, span in space.spans.items()
        if name in terms or known[name].random or not known[name].contains & set(terms)
    }
    return [regression_effect(spans, name, space.basis[0, 0]) for name in (*terms, *other)]


def _to_all_cells(
    design: Design, terms: tuple[str, ...], known_cells: Ints
) -> tuple[Floats, Floats]:
    """Return two factors that carry some terms' effects from the known cells to all cells.

    The effects are the smallest that fit, so a level that is not known gets about the mean.
    """
    known, space = design.terms, design.space
    names = [n for n in known if n in terms or any(n in known[t].contains for t in terms)]
    ones = np.ones((len(space.basis), 1))
    columns = np.hstack([ones[:, :0], *(space.basis @ space.spans[n] for n in names)])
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
        What is taken off a training row to leave the centred effect plus noise.
    baseline : ndarray
        What is taken off a new row. It does not depend on the row's level of the term.
    spread, estimator : ndarray
        The centred effect is ``spread @ estimator``; the effect's mean is ``mean @ estimator``.
    """

    basis: Floats
    removed: Floats
    baseline: Floats
    spread: Floats
    estimator: Floats
    mean: Floats

    @classmethod
    def of(cls, design: Design, terms: tuple[str, ...], rows: Ints) -> Self:
        """Derive the maps from the design of the training rows alone."""
        trained = design.take(rows)
        if lost := [name for name in terms if trained.df[name] < design.df[name]]:
            raise ValueError(f"A level of {listing(lost)} is left with no sample.")
        space, effect = trained.space, trained.effect_map(terms)
        cells, shares = design.space.cell[rows[first_rows(space.cell)]], space.counts / len(rows)

        place, present = np.zeros((2, len(design.space.basis)), dtype=np.intp)
        place[cells], present[cells] = np.arange(len(cells)), 1

        def placed(values: Floats) -> Floats:
            return values[place] * present[:, None]

        def extended(values: Floats, names: tuple[str, ...]) -> Floats:
            columns, solver = _to_all_cells(design, names, cells)
            return thin_product(columns, solver @ values)

        kept = _in_cells(trained, trained.effect_map([*terms, *noise_terms(design, terms)[:-1]]))
        other = unrelated_terms(design, terms)
        effects = _additive_effects(trained, terms, other)
        parts = [_in_cells(trained, part) for part in effects]
        level = effects[0].origin + shares @ sum(parts[: len(terms)])
        baseline = sum(parts[len(terms) :], thin_product(np.ones((len(cells), 1)), level[None]))
        spread = space.basis @ effect.span
        # A sequential effect is what the term adds to those before it, so it depends on them.
        earlier = [n for t in terms for n in space.adjusted_for[t] if design.ss_type == 1]
        shaping = (*terms, *(name for name in earlier if not design.terms[name].random))
        centred = np.asarray(extended(spread - shares @ spread, shaping))
        centred[cells] = spread - shares @ spread
        return cls(
            placed(space.basis),
            placed(space.basis - kept + shares @ kept),
            extended(baseline, other),
            centred,
            effect.estimator,
            shares @ spread,
        )

    def split(
        self, values: Floats, cells: Ints, weights: float | Floats = 1
    ) -> tuple[Floats, Floats, Floats]:
        """Return the training rows' coordinates, their predictors, and a root of the effect.

        ``spread @ root`` has the inner products of the effect in as few columns as it has
        degrees of freedom, and PLS needs no more of its targets. A row of weight w stands for
        w² rows, and is w times their mean.
        """
        coordinates = (weights * self.basis[cells]).T @ values
        core = self.estimator @ coordinates
        root = flipped(np.asarray(np.linalg.qr(flipped(core), mode="r")))
        predictors = weights * self.removed[cells] @ -coordinates
        predictors += values
        return coordinates, predictors, root
