"""Every pair of several components."""

from itertools import combinations

from matplotlib.figure import Figure

from ascakit.factorize.components import Components
from ascakit.viz.encoding import Channel, Encoding
from ascakit.viz.grid import Grid
from ascakit.viz.options import (
    ComponentChoice,
    check_result,
    check_switch,
    chosen_components,
    require_two,
    result_title,
    score_labels,
    short_titles,
)
from ascakit.viz.score_plot import ScoreView, draw_plane

_DEFAULT_COMPONENTS, _MOST_COMPONENTS = 4, 8


def score_matrix(
    result: Components,
    augmented: bool = True,
    *,
    components: ComponentChoice | None = None,
    color: Channel = None,
    marker: Channel = None,
    fill: Channel = None,
) -> Figure:
    """Plot the scores of every pair of components, in a new figure.

    Parameters
    ----------
    result : Components
        Such as ``model.sca(term)``.
    augmented : bool, default True
        Scatter the samples around their level means.
    components : from two to eight of int or str, optional
        Names such as ``"PC3"``, or numbers counting from 1. The default is the first four.
    color, marker, fill : str or Series, optional
        As in :func:`scores`.

    Returns
    -------
    matplotlib.figure.Figure

    See Also
    --------
    scores : One pair of components.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> figure = ak.viz.score_matrix(model.sca("diet"), components=(1, 2, 3))
    """
    check_result("score_matrix", result, Components)
    check_switch("augmented", augmented)
    names = chosen_components(result, components, _MOST_COMPONENTS, _DEFAULT_COMPONENTS)
    require_two("score_matrix", result, names)
    labels = score_labels(result, color, marker, fill)
    encoding = Encoding.choose(labels, color=color, marker=marker, fill=fill)
    titles = short_titles(result, names)

    side = len(names) - 1
    size = max(4.2 / side, 2.3)
    grid = Grid(side, side, size, size)
    for x, y in combinations(range(len(names)), 2):
        panel = grid.panel(y - 1, x)
        draw_plane(panel, ScoreView.of(result, [names[x], names[y]], augmented, []), encoding)
        panel.ax.tick_params(labelbottom=y == side, labelleft=x == 0)
        grid.finish_panel(panel, "", titles[x] if y == side else "", titles[y] if x == 0 else "")
    return grid.finish(f"{result_title(result)}\nPercents are of {result.explained_of}")
