"""Pairs of rows that carry so much of the robust statistic that signs alone cannot stand for them.

Their own products hold the effect, which would widen the null distribution until no effect could
leave it: three samples that agree would never be rarer than one draw in four. So a draw gives them
the size that their rows' noise predicts. With one variable a product can then only change its
sign. With many it is normal, and signs alone would give the null distribution too short a tail.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ascakit._linalg import squared_norm
from ascakit._types import Bools, Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.resampling.hollow import HollowForm, pair_shares
from ascakit.inference.resampling.passes import SignBits
from ascakit.inference.resampling.rows import UnitRows

# A heavy pair has more than this share of the statistic's variance.
_HEAVY = 0.02
# A pair's weight is under this multiple of the geometric mean of its rows' leverages in the term.
_WEIGHT_PER_LEVERAGE = 2
_NO_SIGN = 1e-7


@dataclass(frozen=True, eq=False)
class HeavyPairs:
    """What the heavy pairs' new sizes add to a draw: a form in some signs, and a normal part."""

    rows: Ints
    change: Floats
    sd: float

    def added(self, signs: SignBits, uniform: Floats) -> Floats:
        """Return that for each draw, given its signs and two uniform numbers."""
        flips = signs.expanded(self.rows)
        normal = np.sqrt(-2 * np.log1p(-uniform[:, 0])) * np.cos(2 * np.pi * uniform[:, 1])
        return np.asarray(np.einsum("ij,ij->j", self.change @ flips, flips) + self.sd * normal)


@dataclass(eq=False)
class PairWatch:
    """Looks for heavy pairs as tiles go by. The squares are sums over the pairs seen so far."""

    form_squares: float = 0.0
    product_squares: float = 0.0
    candidates: list[tuple[Ints, Ints, Floats, Floats]] = field(default_factory=list)

    def see(self, down: int, across: int, form: Floats, products: Floats) -> None:
        """Take in a tile with these first rows, in which repeated pairs are zero."""
        self.form_squares += (added := squared_norm(form))
        self.product_squares += squared_norm(products)
        limit = _HEAVY * self.form_squares
        if added > limit and len(places := np.flatnonzero(np.square(form) > limit)):
            i, j = np.divmod(places, form.shape[1])
            self.candidates.append((i + down, j + across, form[i, j], products[i, j]))

    def found(self, noise: Floats) -> HeavyPairs | None:
        """Size the heavy pairs, if there are any, given each row's squared noise."""
        if not self.candidates or (every := noise.sum() ** 2 - noise @ noise) <= 0:
            return None
        seen = [np.concatenate(part) for part in zip(*self.candidates, strict=True)]
        heavy = np.square(seen[2]) > _HEAVY * self.form_squares
        first, second, form, products = (part[heavy] for part in seen)
        # The mean squared cosine between two rows is one over the effective number of variables.
        squared_cosine, old = 2 * self.product_squares / every, form * products
        size = np.abs(form) * np.sqrt(squared_cosine * noise[first] * noise[second])
        by_sign = np.sqrt(min(squared_cosine, 1))
        # The design can make a product zero, and rounding must not then choose its sign.
        new = np.sqrt(by_sign) * np.copysign(size, old + _NO_SIGN * size)
        rows, places = np.unique([first, second], return_inverse=True)
        change = np.zeros((len(rows), len(rows)))
        change[*places.reshape(2, -1)] = 2 * (new - old)
        return HeavyPairs(rows, change, float(2 * np.sqrt((1 - by_sign) * (size @ size))))


def _survey(weights: Floats, wanted: Bools, values: Floats) -> tuple[Floats, Floats]:
    return values.T @ (weights[:, None] * values), values[wanted]


def _merge(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return a[0] + b[0], np.vstack([a[1], b[1]])


def _scatter_and_rows(rows: UnitRows, data: Decomposition, chosen: Ints) -> tuple[Floats, Floats]:
    """Return, from one pass, the scatter of the rows at their full noise, and some of the rows."""
    weights, wanted = np.zeros(data.shape[0]), np.zeros(data.shape[0], dtype=bool)
    weights[rows.selection], wanted[rows.selection[chosen]] = 1 / rows.kept, True

    def task(block: slice) -> Callable[[Floats], tuple[Floats, Floats]]:
        return partial(_survey, weights[block], wanted[block])

    scatter, values = data.over_rows(data.kept_rows(rows.hypothesis.basis, task), _merge)
    return scatter, values[np.argsort(np.argsort(rows.selection[chosen]))]


def among_many_rows(
    form: HollowForm, rows: UnitRows, data: Decomposition, own: Floats, *, exact_shares: bool
) -> HeavyPairs | None:
    """Find the heavy pairs of tall data, where no tiles go by, among the rows of high leverage.

    `exact_shares` says whether the flips that are to be changed count the pairs' overlap.
    """
    leverage, lone = rows.term_blocks, form.lone_weights
    form_squares = float(rows.hypothesis.df - form.entries @ leverage - lone @ lone) / 2
    least = _HEAVY * form_squares / (_WEIGHT_PER_LEVERAGE**2 * leverage.max())
    if len(chosen := np.flatnonzero(leverage > least)) < 2:
        return None
    term, nuisance, kept = np.asarray(rows.term[chosen]), rows.nuisance[chosen], rows.kept[chosen]

    def hollow(columns: Floats, entries: Floats) -> Floats:
        spill = nuisance @ rows.spill(entries)[chosen].T
        return np.triu(columns @ columns.T + spill + spill.T, 1)

    weights = hollow(term, form.entries)
    first, second = np.nonzero(np.square(weights) > _HEAVY * form_squares)
    if not len(first):
        return None
    (scatter, values), noise = _scatter_and_rows(rows, data, chosen), own / rows.kept
    shares = pair_shares(kept, kept, exact_shares * np.square(nuisance @ nuisance.T))
    products = hollow(values, rows.solve(own)) / np.sqrt(shares)
    pairs = chosen[first], chosen[second], weights[first, second], products[first, second]
    # Among so many rows, hollowing hardly changes the sum of the squared products.
    product_squares = max(squared_norm(scatter) - float(noise @ noise), 0) / 2
    return PairWatch(form_squares, product_squares, [pairs]).found(noise)
