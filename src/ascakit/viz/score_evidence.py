"""What a score plot can say about chance: ellipses, and the term's p-value."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch

from ascakit._checks import InputError, check_choice, check_share, listing
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats
from ascakit.design.terms import TOTAL
from ascakit.factorize.components import Components
from ascakit.inference.permutation import PermutationTest, check_test_of
from ascakit.inference.uncertainty.cross_validated_scores import CrossValidatedScores
from ascakit.inference.uncertainty.ellipses import KINDS, Ellipse
from ascakit.inference.uncertainty.intervals import Intervals
from ascakit.methods.pcoa import PrincipalCoordinates
from ascakit.viz import style
from ascakit.viz.encoding import Encoding
from ascakit.viz.legend import Key
from ascakit.viz.options import result_title

_OPACITY = 0.12
_BAND_HALF_HEIGHT = 0.36


def has_fixed_levels(result: Components) -> bool:
    """Tell whether the result is of fixed factors, whose levels can be given intervals."""
    if result.origin is None:
        return False
    terms = map(result.origin.design.terms.get, result.term.split(" + "))
    return all(term and not (term.random or term.covariates) for term in terms)


def chosen_ellipses(
    result: Components, kind: str | None, confidence: float, names: list[str]
) -> list[Ellipse]:
    """Ask the result for its ellipses, refusing scores whose ellipses would mislead."""
    check_choice("ellipses", kind, (None, *KINDS))
    check_share("confidence", confidence)
    if kind is None:
        return []
    if not isinstance(result, CrossValidatedScores | PrincipalCoordinates):
        instead = f", or plot ascakit.cross_validated_scores(model, {result.term!r}) instead"
        raise InputError(
            "Ellipses need the samples' cross-validated scores: components are chosen to separate "
            "the levels, and do so even in pure noise. Leave out ellipses="
            f"{instead * has_fixed_levels(result)}."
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


def scores_title(result: Components, test: PermutationTest | None = None) -> str:
    """Name the scores, with any p-value. Those with intervals are cross-validated."""
    title = "Cross-validated " * isinstance(result, Intervals) + result_title(result)
    return title if test is None else f"{title}\n{p_value_line(result, test)}"


def p_value_line(result: Components, test: PermutationTest) -> str:
    """Write the p-value of the result's term, or of each term in a sum."""
    check_test_of(result, test)
    if isinstance(result, PrincipalCoordinates):
        return _permanova_lines(result, test)
    terms, p_values = test.design.resolve(result.term), test.p_values
    if untested := [name for name in terms if name not in p_values]:
        raise InputError(
            f"The test has no p-value for {listing(untested)}: only {listing(p_values)}."
        )
    if len(terms) == 1:
        return f"p = {p_values[terms[0]]:.3g}"
    return "; ".join(f"{name}: p = {p_values[name]:.3g}" for name in terms)


def _permanova_lines(result: PrincipalCoordinates, test: PermutationTest) -> str:
    """Write the p-values of the fixed terms, from a test of the same distances."""
    total = test.table["ss"][TOTAL]
    if not np.isclose(total, result.eigenvalues.sum(), rtol=RANK_TOLERANCE, atol=0):
        raise InputError(
            "The test is of other distances: its samples, metric or preprocessing differ. Pass "
            "permanova of the same distances, or leave test out."
        )
    p_values = test.p_values
    terms = [name for name in p_values if not test.design.terms[name].random] or p_values
    parts = [f"{name}: p = {p_values[name]:.3g}" for name in terms]
    return "\n".join("; ".join(parts[i : i + 2]) for i in range(0, len(parts), 2))
