"""A heat map of chosen variables, under strips that show the design."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch

from ascakit._checks import as_names
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.summary import sample_labels
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.factorize.standard_scores import standard_scores
from ascakit.inference.follow_up.contrasts import label_position
from ascakit.viz import style
from ascakit.viz.encoding import covariate_colors, covariate_ticks, is_factor
from ascakit.viz.legend import Key
from ascakit.viz.options import chosen_variables, design_labels
from ascakit.viz.panel import Panel

_MOST_VARIABLES, _MOST_NAMED_SAMPLES, _MOST_LEVELS = 150, 40, 30
_DEEPEST = 3  # standard deviations
_MISSING = "#999999"


def heatmap(
    model: EffectModel,
    variables: Hashable | Iterable[Hashable],
    *,
    by: str | Sequence[str] | None = None,
    without: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw chosen variables in every sample, with the design in strips above them.

    Each row is a preprocessed variable, in standard deviations from its mean. Missing values are
    grey.

    Parameters
    ----------
    model : EffectModel
    variables : label or list of labels
        At most 150, from the top down. If they were chosen for their differences in these same
        samples, they show a pattern even in pure noise.
    by : str or list of str, optional
        The columns of the design that get a strip, and that sort the samples: by the first, then
        by the next. The default is the formula's fixed factors, and then its covariates.
    without : str, optional
        A term or a sum of terms whose effect is taken out first, such as a batch's.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    interaction : The means of chosen variables, with intervals.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design)
    >>> ak.viz.heatmap(model, model.variables[:10]).get_xlabel()
    '40 samples, by genotype, diet'
    """
    check_model("viz.heatmap", model)
    chosen = chosen_variables(variables, _MOST_VARIABLES)
    columns = np.array([label_position(model.variables, name, "variable") for name in chosen])
    strips, values = _strips(model.design, by), standard_scores(model, columns, without).to_numpy()
    keys = [strip.cat.codes if is_factor(strip) else strip for strip in reversed(strips)]
    order = np.lexsort([np.arange(len(values)), *keys])

    panel = Panel(ax)
    rows = [*_paint_strips(panel, strips), *_shades(values.T)]
    if strips:
        rows.insert(len(strips), np.zeros_like(rows[0]))
    panel.ax.imshow(np.array(rows)[:, order], aspect="auto", interpolation="nearest")
    names = [*(strip.name for strip in strips), *[""] * bool(strips), *model.variables[columns]]
    panel.name_rows([style.label_text(name) for name in names], pitch=max(0.16, 1.6 / len(names)))
    for text in panel.ax.get_yticklabels()[: len(strips)]:
        text.set_fontweight("bold")
    if strips and is_factor(strips[0]):
        for edge in np.flatnonzero(np.diff(strips[0].cat.codes.to_numpy()[order])):
            panel.ax.axvline(edge + 0.5, color=style.paper(), linewidth=1.5)
    panel.ax.set_xticks([])
    panel.ax.spines[:].set_visible(False)
    panel.width = float(np.clip(0.2 * len(order), 3, 8))
    if len(order) <= _MOST_NAMED_SAMPLES:
        panel.name_columns([style.label_text(name) for name in model.samples[order]])
    panel.explain(_scale_keys(bool(np.isnan(values).any())), "SDs from mean")
    sorted_by = f", by {', '.join(str(strip.name) for strip in strips)}" * bool(strips)
    title = "Chosen variables" + f", without the effect of {without}" * (without is not None)
    return panel.finish(title, f"{len(order):,} samples{sorted_by}", "")


def _strips(design: Design, by: str | Sequence[str] | None) -> list[pd.Series]:
    labels = design_labels(design)
    if by is None:
        fixed = set(design.fixed_factors)
        covariates = [labels[name] for name in labels if not is_factor(labels[name])]
        return [*(labels[name] for name in labels if name in fixed), *covariates]
    table, strips = design.table, []
    for name in as_names(by):
        if name in labels:
            strips.append(labels[name])
        elif name in table and _is_measured(table[name]):
            strips.append(table[name])
        else:
            strips.append(pd.Series(sample_labels(design.factor(name)), name=name))
    return strips


def _is_measured(column: pd.Series) -> bool:
    numbers = column.dtype.kind in "iuf" and bool(column.notna().all())
    return numbers and column.nunique() > len(style.PALETTE)


def _paint_strips(panel: Panel, strips: list[pd.Series]) -> list[Floats]:
    """Return each strip's colours, and explain them. Factors take the palette's colours in turn."""
    rows, used, size = [], 0, len(style.PALETTE)
    for strip in strips:
        if is_factor(strip):
            names, count = list(map(style.label_text, strip.cat.categories)), strip.nunique()
            colors = style.level_colors(max(count, size))
            if count <= size:
                colors, used = np.roll(colors, -used, axis=0)[:count], used + count
            rows.append(colors[strip.cat.codes.to_numpy()])
        else:
            ticks = covariate_ticks(strip)
            names, colors = [f"{tick:.10g}" for tick in ticks], covariate_colors(strip, ticks)
            rows.append(covariate_colors(strip, strip.to_numpy(float)))
        if len(names) <= _MOST_LEVELS:
            keys = zip((Patch(color=tuple(color)) for color in colors), names, strict=True)
            panel.explain(list(keys), str(strip.name))
    return rows


def _shades(values: Floats) -> Floats:
    shades = colormaps["RdBu_r"].with_extremes(bad=to_rgba(_MISSING))
    return np.asarray(shades((np.clip(values / _DEEPEST, -1, 1) + 1) / 2))


def _scale_keys(any_missing: bool) -> list[Key]:
    steps = np.arange(_DEEPEST, -_DEEPEST - 1.0, -1)
    names = [f"{step:g}".replace("-", "\N{MINUS SIGN}") for step in steps]
    names[0], names[-1] = f"≥ {names[0]}", f"≤ {names[-1]}"
    keys: list[Key] = [
        (Patch(color=tuple(c)), n) for c, n in zip(_shades(steps), names, strict=True)
    ]
    return keys + [(Patch(color=_MISSING), "Missing")] * any_missing
