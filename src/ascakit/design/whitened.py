"""A design under sample weights: its columns are multiplied by the roots of the weights.

With data that are multiplied alike, weighted least squares is ordinary least squares, and the
errors have equal variances if the weights are right.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ascakit._structured import dense
from ascakit._types import Floats
from ascakit.design.design import Design
from ascakit.design.effects import EffectMap
from ascakit.design.memo import once_per_design
from ascakit.design.space import Space
from ascakit.design.units import Units


def whitened_space(
    space: Space, weights: Floats, adjusted_for: Mapping[str, Iterable[str]]
) -> Space:
    """Multiply each row of a model by the root of its weight. Every row is then a cell."""
    roots = np.sqrt(weights)[:, None]
    codings = {n: roots * dense(space.basis @ span)[space.cell] for n, span in space.spans.items()}
    return Space(np.arange(len(roots)), codings, adjusted_for, constant=roots)


class WhitenedDesign(Design):
    """The space, random-effects matrices, effects and units of ``sqrt(W) X``.

    It serves sums of squares and their expectations. Means and coefficients are the `plain` one's.
    """

    plain: Design
    weights: Floats

    def __init__(self, plain: Design, weights: Floats) -> None:
        roots, cell = np.sqrt(weights)[:, None], plain.space.cell
        shared = "formula", "ss_type", "table", "terms", "variables"
        vars(self).update(
            {name: getattr(plain, name) for name in shared},
            plain=plain,
            weights=weights,
            space=whitened_space(plain.space, weights, plain.space.adjusted_for),
            random_loadings={n: roots * dense(Z)[cell] for n, Z in plain.random_loadings.items()},
        )

    @cached_property
    def _from_plain(self) -> Floats:
        """The R of ``sqrt(W) B = B_w R``, which takes plain coordinates to whitened ones."""
        plain_basis = np.sqrt(self.weights)[:, None] * dense(self.plain.space.row_basis)
        return dense(self.space.basis.T @ plain_basis)

    @cached_property
    def _to_plain(self) -> Floats:
        return np.asarray(np.linalg.inv(self._from_plain))

    def effect_map(self, terms: Sequence[str]) -> EffectMap:
        """Return the map to ``sqrt(W) M``, for the effect M of the weighted fit."""
        effect = self.plain.effect_map(terms)
        span, triangle = np.linalg.qr(self._from_plain @ dense(effect.span))
        estimator = triangle @ dense(effect.estimator) @ self._to_plain
        return EffectMap(span, estimator, effect.origin @ self._to_plain)

    def units(self, error_term: str) -> Units:
        """Return the plain design's units, with the means that the weighted fit gives them."""
        return _whitened_units(self, self.plain.units(error_term))


@once_per_design
def _whitened_units(design: WhitenedDesign, units: Units) -> Units:
    if units.means is None:
        return replace(units, space=design.space)
    return replace(units, means=dense(units.means) @ design._to_plain)
