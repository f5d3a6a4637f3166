"""Pairs of rows that carry so much of the robust statistic that signs alone cannot stand for them.

Their own products hold the effect, which would widen the null distribution until no effect could
leave it: three samples that agree would never be rarer than one draw in four. So a draw gives them
the size that their rows' noise predicts. With one variable a product can then only change its
sign. With many it is normal, and signs alone would give the null distribution too short a tail.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ascakit._linalg import squared_norm
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.resampling.hollow import HollowForm, pair_shares
from ascakit.inference.resampling.passes import SignBits
from ascakit.inference.resampling.rows import UnitRows

# A heavy pair has more than this share of the statistic's variance.
_HEAVY = 0.02
# A pair's weight is under this multiple of the geometric mean of its rows' leverages in the term.
_WEIGHT_PER_LEVERAGE = 2
_NO_SIGN = 1e-7
# The few products among heavy rows can exceed the typical ones by this many times by chance.
_CHANCE_EXCESS, _SLIGHT = 2, 0.02
# A product's limit in its standard deviations, and the doubt in the logarithm of those.
_LIMIT_SDS, _DOUBT_SDS = 5, 3


def product_limits(form: HollowForm, data: Decomposition, noise: Floats) -> Floats:
    """Return a number for each row, such that noise hardly gives a pair more than their product.

    What is more is effect, and is kept out of the draws: however large an effect in one small level
    was, it would otherwise be as rare as those few signs agreeing. The limits come from the full
    model's residuals, and are the further out the fewer variables tell a row's noise.
    """
    share, squares = form.rows.residual_share, form.rows.take(data.residual_squares)
    level = np.where(form.lone, noise, squares / np.where(form.lone, 1, share))
    usual, cosine = max(squares.sum() / share.sum(), 0), data.effective_variables**-0.5
    # Noise beyond the usual may all lie in one direction, and so count as a single variable.
    unusual = np.maximum(level - usual * (1 + _DOUBT_SDS * cosine), 0)
    doubted = usual * cosine * np.exp(_DOUBT_SDS * cosine) + unusual * np.exp(_DOUBT_SDS)
    return np.asarray(np.sqrt(_LIMIT_SDS * doubted))


def _own_squared_cosine(data: Decomposition, units: Ints) -> float:
    """Estimate the mean squared cosine between the noise of some rows, from their residuals.

    A small group may vary in a direction of its own. It takes four samples to show that.
    """
    basis = data.space.basis[data.space.cell[units]]
    left = np.eye(len(units)) - basis @ basis.T
    df, overlap = left.trace(), squared_norm(left)
    if df < 1 or (n_products := df**2 + overlap - 2 * len(units) * (overlap / df) ** 2) < 1:
        return 0.0
    if data.wide:
        products = data.residual_gram[np.ix_(units, units)]
    else:
        products = (residuals := data.residuals_of(units)) @ residuals.T
    if (size := products.trace() / df) <= 0:
        return 0.0
    products = products - data.residual_ss / data.space.residual_df * (left - left @ left)
    noise = np.linalg.lstsq(np.square(left), products.diagonal() / size, rcond=1e-9)[0]
    return float(squared_norm(products / size - (left * noise) @ left) / n_products)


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
    """Looks for heavy pairs as tiles go by. The squares are sums over the pairs seen so far.

    Products are divided by `scale` before they are squared, which could otherwise overflow.
    """

    scale: float
    form_squares: float = 0.0
    product_squares: float = 0.0
    candidates: list[tuple[Ints, Ints, Floats, Floats]] = field(default_factory=list)

    def see(self, down: int, across: int, form: Floats, products: Floats) -> None:
        """Take in a tile with these first rows, in which repeated pairs are zero."""
        self.form_squares += (added := squared_norm(form))
        self.product_squares += squared_norm(products / self.scale)
        limit = _HEAVY * self.form_squares
        if added > limit and len(places := np.flatnonzero(np.square(form) > limit)):
            i, j = np.divmod(places, form.shape[1])
            self.candidates.append((i + down, j + across, form[i, j], products[i, j]))

    def found(
        self, data: Decomposition, units: Ints, noise: Floats, limits: Floats
    ) -> HeavyPairs | None:
        """Size the heavy pairs, if there are any, given each row's unit, square and limit."""
        noise = noise / self.scale
        if not self.candidates or (every := noise.sum() ** 2 - noise @ noise) <= 0:
            return None
        seen = [np.concatenate(part) for part in zip(*self.candidates, strict=True)]
        heavy = np.square(seen[2]) > _HEAVY * self.form_squares
        first, second, form, products = (part[heavy] for part in seen)
        # The mean squared cosine between two rows is one over the effective number of variables.
        squared_cosine, old = 2 * self.product_squares / every, form * products
        rows, places = np.unique([first, second], return_inverse=True)
        if _own_squared_cosine(data, units[rows]) > _CHANCE_EXCESS * squared_cosine + _SLIGHT:
            return None  # their noise is of another shape, so only their own products can size it
        predicted = self.scale * np.sqrt(squared_cosine * noise[first] * noise[second])
        size = np.abs(form) * np.minimum(predicted, limits[first] * limits[second])
        by_sign = np.sqrt(min(squared_cosine, 1))
        # The design can make a product zero, and rounding must not then choose its sign.
        new = np.sqrt(by_sign) * np.copysign(size, old + _NO_SIGN * size)
        change = np.zeros((len(rows), len(rows)))
        change[*places.reshape(2, -1)] = 2 * (new - old)
        return HeavyPairs(rows, change, float(2 * np.sqrt(1 - by_sign) * np.hypot.reduce(size)))


def _weighted_scatter(weights: Floats, values: Floats) -> Floats:
    return np.asarray(values.T @ (weights[:, None] * values))


def _product_squares(rows: UnitRows, data: Decomposition, noise: Floats, scale: float) -> float:
    """Add up all pairs' squared products. Among so many rows, hollowing hardly changes that."""
    weights = np.zeros(data.shape[0])
    weights[rows.selection] = 1 / (scale * rows.kept)
    task = data.kept_rows(rows.hypothesis.basis, lambda b: partial(_weighted_scatter, weights[b]))
    return max(squared_norm(data.over_rows(task, np.add)) - squared_norm(noise / scale), 0) / 2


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
    values = data.residuals_of(rows.selection[chosen])
    values += term @ (rows.hypothesis.basis.T @ data.coordinates)
    shares = pair_shares(kept, kept, exact_shares * np.square(nuisance @ nuisance.T))
    products, noise = hollow(values, rows.solve(own)) / np.sqrt(shares), own / rows.kept
    pairs = chosen[first], chosen[second], weights[first, second], products[first, second]
    scale = noise.max() or 1
    watch = PairWatch(scale, form_squares, _product_squares(rows, data, noise, scale), [pairs])
    return watch.found(data, rows.selection, noise, product_limits(form, data, noise))
