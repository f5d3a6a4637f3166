"""The score plot."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from ascakit._groups import first_rows
from ascakit._types import Floats, Ints
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.components import Components, Projected
from ascakit.inference.permutation import PermutationTest
from ascakit.inference.uncertainty.ellipses import Ellipse
from ascakit.methods.pcoa import PrincipalCoordinates
from ascakit.viz import point_names, style
from ascakit.viz.encoding import Channel, Encoding, is_factor
from ascakit.viz.legend import Key
from ascakit.viz.options import (
    ComponentChoice,
    check_result,
    check_switch,
    chosen_components,
    component_title,
    score_labels,
    unit_text,
)
from ascakit.viz.panel import Panel
from ascakit.viz.places import cells, distinct_rows, jitter
from ascakit.viz.projected_samples import draw_projected, projected_sets
from ascakit.viz.score_evidence import chosen_ellipses, draw_ellipses, ellipse_key, scores_title
from ascakit.viz.score_names import level_names, unit_names

_MOST_NAMED_ROWS = 40
_LONG_NAME = 25
_MOST_SPOKES = 250
_FEW_MEANS = 12


def scores(
    result: Components,
    augmented: bool = True,
    *,
    components: ComponentChoice | None = None,
    color: Channel = None,
    marker: Channel = None,
    fill: Channel = None,
    ellipses: str | None = None,
    confidence: float = 0.95,
    test: PermutationTest | None = None,
    name_points: bool | Iterable[Hashable] = False,
    name_levels: bool = False,
    projected: pd.DataFrame | Mapping[str, pd.DataFrame] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the scores of a component result.

    Two components are drawn against each other. A single one is drawn with a row for each
    level, or against the covariate if the term has one. Level means are large and outlined.

    Parameters
    ----------
    result : Components
        Such as ``model.sca(term)``.
    augmented : bool, default True
        Scatter the samples around their level means. It applies to an SCA with an error term;
        of other results the plain scores are drawn.
    components : int, str or a pair of them, optional
        Names such as ``"PC3"``, or numbers counting from 1. The default is the first two.
    color, marker, fill : str or Series, optional
        What each of these shows: a variable of the term by name, or any column of the design,
        matched to the samples by its index. A ``pca`` takes any by name. Markers tell 10
        levels apart, and fills 3. By default they go to the term's factors in falling order of
        their number of levels; a covariate takes the colour, and a factor with dozens of levels
        is not marked.
    ellipses : {"confidence", "data"}, optional
        Draw a region that holds each level's true score, or a new unit of the level. For one
        component it is a band. `result` must come from ``cross_validated_scores`` or ``pcoa``.
    confidence : float, default 0.95
        The probability that a region does so.
    test : PermutationTest, optional
        A test of the same model. The term's p-value is written under the title. For a ``pcoa``,
        pass the ``permanova`` of the same distances.
    name_points : bool or list of labels, default False
        Write the names of all points, if they are at most 100, or of those listed. Where a point is
        a subject or another unit, it has the unit's name.
    name_levels : bool, default False
        Write each level's name beside its mean.
    projected : DataFrame or mapping, optional
        The scores of other samples, such as QCs, from ``model.transform(samples, term)``. A
        mapping names up to three such sets in the legend: ``{"QC": scores}``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    loadings, biplot : The variables behind the components.
    score_matrix, score_profile : More components, or one against time.

    Notes
    -----
    The components are chosen to separate the levels. With many variables they do so even in
    pure noise, so judge an effect by its test or by its cross-validated scores.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ax = ak.viz.scores(model.sca("diet"), marker=data.design["genotype"])
    >>> ax.get_xlabel()
    'PC1 (...% of the diet effect)'
    """
    check_result("scores", result, Components)
    check_switch("augmented", augmented)
    names = chosen_components(result, components, most=2)
    regions = chosen_ellipses(result, ellipses, confidence, names)
    title = scores_title(result, test)
    labels = score_labels(result, color, marker, fill)
    view = ScoreView.of(result, names, augmented, regions, labels)
    view = replace(
        view,
        level_names=level_names(view.factors, view.mean_rows, name_levels),
        unit_names=unit_names(result, view.point_rows, view.shows_units, name_points),
    )
    on_axis = view.covariates[:1] if len(names) == 1 else []
    labels = labels.drop(columns=[covariate.name for covariate in on_axis])
    encoding = Encoding.choose(labels, color=color, marker=marker, fill=fill)
    others = projected_sets(projected, names, against_covariate=bool(on_axis))

    panel = Panel(ax)
    titles = [component_title(result, name) for name in names]
    if len(names) == 2:
        draw_plane(panel, view, encoding)
    elif on_axis:
        _draw_against_covariate(panel, view, encoding)
        titles.insert(0, str(on_axis[0].name))
    else:
        titles.append(_draw_rows(panel, view, encoding))
    draw_projected(panel, others)
    if ellipses:
        panel.explain([ellipse_key(ellipses, confidence, len(names))])
    return panel.finish(title, *titles)


@dataclass(frozen=True, eq=False)
class ScoreView:
    """What a score plot shows. Both matrices have a row for every sample."""

    fitted: Floats
    observed: Floats
    error_term: str
    shows_units: bool
    """Whether the scatter is that of larger units, such as subjects, and not of samples."""
    factors: list[pd.Series]
    covariates: list[pd.Series]
    cell: Ints
    regions: list[Ellipse]
    centroids: bool = False
    """Whether the means are those of groups that had no part in the axes."""
    level_names: dict[int, str] = field(default_factory=dict)
    unit_names: dict[int, str] = field(default_factory=dict)
    """These two hold what to write at some samples' means, and at their own points."""

    @classmethod
    def of(
        cls,
        result: Components,
        names: list[str],
        augmented: bool,
        regions: list[Ellipse],
        labels: pd.DataFrame | None = None,
    ) -> "ScoreView":
        """Take some components of a result."""
        fitted = observed = result.scores[names].to_numpy()
        error_term, shows_units = "", False
        if augmented and isinstance(result, Projected) and result.augmented_with:
            observed, error_term = result.augmented_scores[names].to_numpy(), result.augmented_with
            shows_units = result.units is not None
        labels = score_labels(result) if labels is None else labels
        if isinstance(result, PrincipalCoordinates) and result.factors:
            factors = [labels[name] for name in result.factors]
            cell = cells(factors, len(fitted))
            centroids = result.centroids[names].to_numpy()[cell]
            return cls(centroids, observed, RESIDUALS, False, factors, [], cell, regions, True)
        columns = [labels[name] for name in labels]
        factors = [column for column in columns if is_factor(column)]
        covariates = [column for column in columns if not is_factor(column)]
        cell = cells(factors, len(fitted))
        return cls(fitted, observed, error_term, shows_units, factors, covariates, cell, regions)

    @cached_property
    def mean_rows(self) -> Ints:
        """The samples whose fitted scores stand for the level means; none if there are none."""
        rows = distinct_rows(self.fitted, self.cell)
        one_per_cell = len(rows) == self.cell.max() + 1 < len(self.cell)
        has_means = not self.covariates and (bool(self.error_term) or one_per_cell)
        return rows if has_means else rows[:0]

    @cached_property
    def point_rows(self) -> Ints:
        """The samples that are drawn as small points."""
        if self.shows_units:
            return distinct_rows(self.observed, self.cell)
        only_means = not self.error_term and len(self.mean_rows)
        return np.arange(0 if only_means else len(self.cell))


def draw_plane(panel: Panel, view: ScoreView, encoding: Encoding) -> None:
    """Draw two components against each other, and explain the marks."""
    rows = view.point_rows
    if 0 < len(view.mean_rows) <= _FEW_MEANS and 0 < len(rows) <= _MOST_SPOKES:
        spokes = np.stack([view.fitted[rows], view.observed[rows]], axis=1)
        colors = encoding.colors(rows)
        lines = LineCollection(list(spokes), colors=colors, linewidths=0.6, alpha=0.3, zorder=1)
        panel.ax.add_collection(lines)
    encoding.explain(panel)
    _draw_marks(panel, view, encoding, view.fitted, view.observed)
    style.zero_lines(panel.ax, x=True, y=True)
    panel.ax.margins(0.07)


def _draw_against_covariate(panel: Panel, view: ScoreView, encoding: Encoding) -> None:
    x = view.covariates[0].to_numpy(float)
    fitted, observed = np.column_stack([x, view.fitted]), np.column_stack([x, view.observed])
    encoding.explain(panel)
    _draw_marks(panel, view, encoding, fitted, observed)
    style.zero_lines(panel.ax, y=True)


def _draw_rows(panel: Panel, view: ScoreView, encoding: Encoding) -> str:
    """Draw one component with a row for each level, and return the title of the rows."""
    count = len(view.cell)
    factors = view.factors
    if view.cell.max() >= _MOST_NAMED_ROWS:
        factors = encoding.factors or factors
    row = cells(factors, count) if factors else np.arange(count)
    names = _name_rows(panel, factors, row)
    # Long names on both sides would leave no room for the data.
    is_long = any(len(name) > _LONG_NAME for name in names)
    encoding.explain(panel, skip=[factor.name for factor in factors if is_long])
    if view.cell.max() > row.max():
        # Several means share a row, and each keeps its samples at its own height.
        mean_height = height = row + jitter(view.cell)
    else:
        mean_height, height = row.astype(float), row.astype(float)
        points = view.point_rows[np.argsort(row[view.point_rows], kind="stable")]
        height[points] += jitter(np.arange(len(points)))
    fitted = np.column_stack([view.fitted, mean_height])
    _draw_marks(panel, view, encoding, fitted, np.column_stack([view.observed, height]))
    style.zero_lines(panel.ax, x=True)
    return ", ".join(str(factor.name) for factor in factors) or "Samples, in order"


def _name_rows(panel: Panel, factors: list[pd.Series], row: Ints) -> list[str]:
    """Name each row by its levels, if there are few enough, and return the names."""
    first = first_rows(row)
    if not factors or len(first) > _MOST_NAMED_ROWS:
        panel.ax.set(yticks=[], ylim=(1.03 * len(first), -1 - 0.03 * len(first)))
        return []
    levels = zip(*(factor.iloc[first] for factor in factors), strict=True)
    names = [style.label_text(level) for level in levels]
    panel.name_rows(names, pitch=float(np.clip(3.3 / len(names), 0.22, 0.9)))
    return names


def _draw_marks(
    panel: Panel, view: ScoreView, encoding: Encoding, fitted: Floats, observed: Floats
) -> None:
    """Draw the samples and the fitted effect at these places, and say which is which."""
    ax, points, means = panel.ax, view.point_rows, view.mean_rows
    keys: list[Key] = []
    looks = style.point_style(len(points))
    looks.update(alpha=0.8 if len(means) <= _FEW_MEANS else 0.4, zorder=2)
    encoding.scatter(ax, observed, points, **looks)
    of_cells = encoding.shared_within(view.cell)
    draw_ellipses(ax, view.regions, of_cells, fitted)
    if len(means):
        size = float(np.clip(80 * np.sqrt(10 / len(means)), 30, 80))
        of_cells.scatter(ax, fitted, means, s=size, linewidths=1.4, zorder=3, **_outline())
        shape = style.MARKERS[of_cells.plain_marker]
        name = "Centroid" if view.centroids else _mean_name(encoding)
        keys.append((style.marker_key(shape, markersize=8, **_outline()), name))
    elif view.error_term and len(view.covariates) == 1:
        _draw_trends(ax, view, of_cells, fitted)
        keys.append((Line2D([], [], color=style.NEUTRAL), "Fitted effect"))
    if view.error_term:
        name = unit_text(view.error_term) if view.shows_units else "Sample"
        keys.append((style.marker_key(markersize=4.5), name))
    panel.explain(keys)
    levels, units = view.level_names, view.unit_names
    if levels or units:
        places = np.vstack([fitted[list(levels)], observed[list(units)]])
        obstacles = np.vstack([fitted[means], observed[points]])
        texts = [*levels.values(), *units.values()]
        point_names.name_points(ax, places, texts, obstacles, bold=len(levels))


def _outline() -> dict[str, Any]:
    return {"path_effects": [withStroke(linewidth=3, foreground=style.ink())]}


def _mean_name(encoding: Encoding) -> str:
    unmarked = ", ".join(str(factor.name) for factor in encoding.unmarked)
    return f"Mean per {unmarked}" if unmarked else "Level mean"


def _draw_trends(ax: Axes, view: ScoreView, encoding: Encoding, fitted: Floats) -> None:
    """Draw a line for each cell, with the cell's marker where the covariate is highest."""
    order = np.lexsort([view.covariates[0].to_numpy(), view.cell])
    for rows in np.split(order, np.flatnonzero(np.diff(view.cell[order])) + 1):
        ax.plot(*fitted[rows].T, color=tuple(encoding.colors(rows[:1])[0]), zorder=3)
        if encoding.channels:
            encoding.scatter(ax, fitted, rows[-1:], s=50, zorder=4, **_outline())
