"""Samples that share a cell or a place, and offsets that keep them apart."""

import numpy as np
import pandas as pd

from ascakit._groups import combine, first_rows
from ascakit._types import Floats, Ints

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_TOP_LAYER, _LAYER_GROWTH = 500, 3
_DIGITS, _THINNEST = 8, 1e-6


def in_order(columns: list[Ints], count: int) -> Ints:
    """Give a number to each combination of some codes, sorted by the first, then the next."""
    found = combine(columns, count)
    first = first_rows(found)
    order = np.lexsort([first, *(column[first] for column in reversed(columns))])
    return np.argsort(order)[found]


def cells(factors: list[pd.Series], count: int) -> Ints:
    """Give each of `count` samples the number of its combination of some factors' levels."""
    return in_order([np.asarray(factor.cat.codes, np.intp) for factor in factors], count)


def place_numbers(points: Floats) -> Ints:
    """Give points that coincide one number, rounding errors aside."""
    sizes = np.abs(points).max(axis=0)
    # A coordinate that is all rounding must not be magnified.
    rounded = np.round(points / np.maximum(sizes, _THINNEST * sizes.max() or 1), _DIGITS) + 0.0
    codes = (pd.factorize(part, use_na_sentinel=False)[0] for part in rounded.T)
    return combine(codes, len(points))


def distinct_rows(points: Floats, groups: Ints) -> Ints:
    """Return the first row at each place that each group takes."""
    return first_rows(combine([groups, place_numbers(points)], len(points)))


def layers(count: int) -> list[Ints]:
    """Deal points into ever smaller layers, so that no level that is drawn last hides the rest."""
    if count <= _TOP_LAYER:
        return [np.arange(count)]
    depth = np.arange(count) * _GOLDEN_RATIO % 1 * count / _TOP_LAYER
    layer = np.ceil(np.log(np.maximum(depth, 1)) / np.log(_LAYER_GROWTH))
    return [np.flatnonzero(layer == number) for number in np.unique(layer)[::-1]]


def jitter(turns: Ints) -> Floats:
    """Return offsets that fill a row evenly, with no random numbers."""
    return np.asarray(0.6 * ((turns * _GOLDEN_RATIO + 0.5) % 1 - 0.5), float)
