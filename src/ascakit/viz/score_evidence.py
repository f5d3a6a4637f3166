"""What a score plot can say about chance: ellipses, and the term's p-value."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch

from ascakit._checks import check_choice, check_share, listing
from ascakit._types import Floats
from ascakit.factorize.components import Components
from ascakit.inference.matching import check_test_of
from ascakit.inference.permutation import PermutationTest
from ascakit.inference.uncertainty.ellipses import KINDS, Ellipse
from ascakit.inference.uncertainty.honest_scores import CrossValidatedScores
from ascakit.viz import style
from ascakit.viz.encoding import Encoding
from ascakit.viz.legend import Key

_OPACITY = 0.12
_BAND_HALF_HEIGHT = 0.36


def chosen_ellipses(
    result: Components, kind: str | None, confidence: float, names: list[str]
) -> list[Ellipse]:
    """Ask the result for its ellipses, refusing scores whose ellipses would mislead."""
    check_choice("ellipses", kind, (None, *KINDS))
    check_share("confidence", confidence)
    if kind is None:
        return []
    if not isinstance(result, CrossValidatedScores):
        raise ValueError(
            "Ellipses need cross-validated scores: these components were chosen to separate the "
            "levels, and do so even in pure noise. Plot "
            f"ascakit.cross_validated_scores(model, {result.term!r}) instead."
        )
    return list(result.ellipses(kind, confidence, names).values())


def draw_ellipses(ax: Axes, regions: list[Ellipse], encoding: Encoding, means: Floats) -> None:
    """Draw each region around its level's mean; in one dimension, as a band at its height."""
    for region in regions:
        x, *y = region.outline().T
        if not y:
            x = x.repeat(2)
            y = [means[region.row, 1] + _BAND_HALF_HEIGHT * np.array([-1, 1, 1, -1])]
        color = tuple(encoding.colors(np.array([region.row]))[0])
        ax.fill(x, *y, facecolor=to_rgba(color, _OPACITY), edgecolor=color, linewidth=1, zorder=1.5)


def ellipse_key(kind: str, confidence: float, n_components: int) -> Key:
    """Say what the regions are."""
    patch = Patch(facecolor=to_rgba(style.NEUTRAL, _OPACITY), edgecolor=style.NEUTRAL)
    return patch, f"{100 * confidence:g}% {kind} {'ellipse' if n_components == 2 else 'interval'}"


def p_value_line(result: Components, test: PermutationTest) -> str:
    """Write the p-value of the result's term, or of each term in a sum."""
    check_test_of(result, test)
    terms, p_values = test.design.resolve(result.term), test.p_values
    if untested := [name for name in terms if name not in p_values]:
        raise ValueError(
            f"The test has no p-value for {listing(untested)}: only {listing(p_values)}."
        )
    if len(terms) == 1:
        return f"p = {p_values[terms[0]]:.3g}"
    return "; ".join(f"{name}: p = {p_values[name]:.3g}" for name in terms)
