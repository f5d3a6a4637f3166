"""The plot of principal response curves and of SMART trajectories."""

from matplotlib.axes import Axes

from ascakit._checks import InputError
from ascakit.methods.prc import PRC
from ascakit.methods.smart import SMART
from ascakit.viz import style
from ascakit.viz.courses import Abscissa, Courses, draw_profiles
from ascakit.viz.encoding import Encoding
from ascakit.viz.options import (
    ComponentChoice,
    check_result,
    check_switch,
    chosen_components,
    component_title,
    result_title,
)
from ascakit.viz.panel import Panel
from ascakit.viz.profile_plots import trajectories


def response_curves(
    result: PRC | SMART,
    *,
    components: ComponentChoice | None = None,
    samples: bool = False,
    spacing: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Plot each treatment's course: one component against time, or two against each other.

    Parameters
    ----------
    result : PRC or SMART
        From :func:`ascakit.prc` or :func:`ascakit.smart`.
    components : int, str or a pair of them, optional
        Names such as ``"PC2"``, or numbers counting from 1. The default is the first for a PRC,
        and the first two for SMART.
    samples : bool, default False
        Also draw the samples, for one component.
    spacing : {"auto", "numeric", "even"}
        How the times are placed, as in :func:`score_profile`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    loadings : The variables' weights, which the curves are read with.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.simulate("dose * week", {"dose": 3, "week": 4}, rng=0)
    >>> result = ak.prc(data.responses, data.design, treatment="dose", time="week")
    >>> ak.viz.response_curves(result).get_xlabel()
    'week'
    """
    check_result("response_curves", result, PRC | SMART, "prc or smart")
    check_switch("samples", samples)
    usual = 1 if samples or isinstance(result, PRC) else 2
    names, labels = chosen_components(result, components, 2, usual), result.labels
    if len(names) == 2:
        if samples:
            raise InputError("samples=True draws one component against time. Choose one.")
        return trajectories(result, result.time, components=names, spacing=spacing, ax=ax)
    axis = Abscissa.of(labels[result.time], spacing)
    encoding = Encoding.choose(labels[[result.treatment]], color=result.treatment)
    courses = Courses.of([labels[result.treatment]], axis.places)
    points = result.augmented_scores[names].to_numpy() if samples else None

    panel = Panel(ax)
    encoding.explain(panel)
    draw_profiles(panel, courses, encoding, axis, result.scores[names].to_numpy(), None, points)
    style.zero_lines(panel.ax, y=True)
    if samples:
        panel.explain([(style.marker_key(markersize=3.5, alpha=0.5), "Sample")])
    if isinstance(result, PRC):
        origin = f"Difference from {result.treatment} = {style.label_text(result.control)}"
    else:
        origin = f"Change from {result.time} = {style.label_text(result.baseline)}"
    title = result_title(result)
    return panel.finish(title, axis.title, f"{origin}\n{component_title(result, names[0])}")
