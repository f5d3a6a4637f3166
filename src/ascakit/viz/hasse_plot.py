"""The Hasse diagram of a design."""

from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from ascakit._checks import counted
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS
from ascakit.viz import style
from ascakit.viz.options import design_of
from ascakit.viz.panel import Panel

_FIXED: dict[str, Any] = {"facecolor": "#DCEBF4", "edgecolor": style.MAIN}
_RANDOM: dict[str, Any] = {"facecolor": "white", "edgecolor": style.ALERT, "linestyle": "--"}
_PADDING, _GAP, _RISE = 0.07, 0.18, 0.38  # inches
_LINE_LENGTH = 30


def hasse(design: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the Hasse diagram of a design: each term hangs below those that it contains.

    A box gives the term's levels and degrees of freedom. Where any term is tested against
    something other than the residuals, the boxes also name the units that replicate them.

    Parameters
    ----------
    design : Design, or a result that has one
        Such as a model or a test.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    cell_counts : The number of samples in each cell.

    References
    ----------
    Oehlert (2000). A First Course in Design and Analysis of Experiments, chapter 12.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> design = ak.Design("variety * nitrogen + (1|block/variety)", oats.design)
    >>> ak.viz.hasse(design).get_title()
    'Hasse diagram'
    """
    design = design_of("hasse", design)
    rows = _hasse_rows(design)
    panel = Panel(ax)
    ax = panel.ax
    boxes = [node for row in rows for node in row if node.text]
    texts = [style.write_centred(ax, 0, 0, node.text, color="black") for node in boxes]
    for node, text in zip(boxes, texts, strict=True):
        inches = np.array(text.get_window_extent().size) / ax.figure.dpi
        node.width, node.height = inches + 2 * _PADDING
    panel.width, panel.height = _arrange(rows)
    for node, text in zip(boxes, texts, strict=True):
        text.set_position((node.x, node.y))
        corner = node.x - node.width / 2, node.y - node.height / 2
        looks = _RANDOM if node.random else _FIXED
        ax.add_patch(Rectangle(corner, node.width, node.height, zorder=2, **looks))
    for node in (node for row in rows for node in row):
        for parent in node.above:
            x = [parent.x, parent.x, node.x, node.x]
            y = [parent.y, parent.y - parent.height / 2, node.y + node.height / 2, node.y]
            ax.plot(x, y, color=style.NEUTRAL, linewidth=1, zorder=1)
    ax.set(xlim=(-panel.width / 2, panel.width / 2), ylim=(-panel.height, 0), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    panel.explain([(Patch(**_FIXED), "Fixed"), (Patch(**_RANDOM), "Random")])
    panel.finish("Hasse diagram", "", "")
    if not panel.owns_figure:
        room = np.array(ax.bbox.size) / ax.figure.dpi / (panel.width, panel.height)
        for text in texts:
            text.set_fontsize(style.FONT_SIZE * min(*room, 1))
    return ax


@dataclass(eq=False)
class _Node:
    """A box, in inches. One without text only leads a line past a row of boxes."""

    text: str = ""
    random: bool = False
    above: list["_Node"] = field(default_factory=list)
    row: int = 0
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0


def _hasse_rows(design: Design) -> list[list[_Node]]:
    contains = {name: term.contains for name, term in design.terms.items()}
    contains[RESIDUALS] = frozenset(design.terms)
    mean, nodes = _Node("Mean\n1 df"), dict[str, _Node]()
    rows = [[mean]]

    def add(node: _Node) -> _Node:
        rows.extend([] for _ in range(node.row + 1 - len(rows)))
        rows[node.row].append(node)
        return node

    for name in sorted(contains, key=lambda name: len(contains[name])):
        indirect = {far for near in contains[name] for far in contains[near]}
        parents = [node for key, node in nodes.items() if key in contains[name] - indirect]
        row = 1 + max(parent.row for parent in parents or [mean])
        above = []
        for parent in parents or [mean]:
            link = parent
            while link.row < row - 1:
                link = add(_Node(above=[link], row=link.row + 1))
            above.append(link)
        is_random = name == RESIDUALS or design.terms[name].random
        nodes[name] = add(_Node(_box_text(design, name), is_random, above, row))
    return rows


def _box_text(design: Design, name: str) -> str:
    df = f"{design.df[name]:,} df"
    if name == RESIDUALS:
        return f"{name}\n{counted(len(design), 'sample')}, {df}"
    term, errors = design.terms[name], design.error_terms
    count = int(design.levels(term.factors).max()) + 1
    lines = [name, f"{counted(count, 'slope' if term.covariates else 'level')}, {df}"]
    if any(str(error) != RESIDUALS for error in errors.values()):
        lines.append(f"error: {' and '.join(errors[name].units) if errors[name] else 'none'}")
    return "\n".join(fill(line, _LINE_LENGTH) for line in lines)


def _arrange(rows: list[list[_Node]]) -> tuple[float, float]:
    """Put each node under its parents, so that few lines cross. Return the size of the whole."""
    top = _GAP / 2
    widths = [sum(node.width + _GAP for node in row) for row in rows]
    for row, width in zip(rows, widths, strict=True):
        row.sort(key=lambda node: sum(parent.x for parent in node.above) / (len(node.above) or 1))
        left, height = -width / 2, max(node.height for node in row)
        for node in row:
            node.x, node.y = left + (node.width + _GAP) / 2, -top - height / 2
            node.height = height
            left += node.width + _GAP
        top += height + _RISE + 0.03 * max(widths)
    return max(widths), top - _RISE - 0.03 * max(widths) + _GAP / 2
