"""One figure of a whole model."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ascakit._checks import as_names, check_count
from ascakit.design.terms import RESIDUALS
from ascakit.factorize import SCA, EffectModel
from ascakit.inference.permutation import PermutationTest, check_test_of
from ascakit.viz import style
from ascakit.viz.count_plot import cell_counts
from ascakit.viz.loading_plot import loadings
from ascakit.viz.mspc_plot import mspc
from ascakit.viz.options import check_result
from ascakit.viz.score_plot import scores
from ascakit.viz.variable_axis import numeric_axis
from ascakit.viz.variance_plots import percent

_DEFAULT_TERMS = 3
_WIDTH, _ROW_HEIGHT, _TITLE_HEIGHT = 12.0, 3.3, 0.5  # inches
_UNTESTED = "Untested: with many variables, scores separate the levels even in pure noise."


def overview(
    model: EffectModel,
    *,
    test: PermutationTest | None = None,
    terms: str | Sequence[str] | None = None,
    top: int = 10,
) -> Figure:
    """Draw a model in one new figure: percents, outliers, and the scores and loadings of terms.

    Parameters
    ----------
    model : EffectModel
    test : PermutationTest, optional
        A test of this model. Its p-values stand beside the percents and above the scores. Without
        it, the figure says that it is untested.
    terms : str or sequence of str, optional
        Each gets a row. The default is the three fixed terms with the largest percents.
    top : int, default 10
        The number of loadings, unless the variables make a spectrum.

    Returns
    -------
    matplotlib.figure.Figure

    Notes
    -----
    A model without residuals shows its cell counts in place of D against Q. A single variable
    has no loadings to show.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> len(ak.viz.overview(model, terms="diet").axes)
    4
    """
    check_result("overview", model, EffectModel, "asca")
    if test is not None:
        check_test_of(model, test)
    top = check_count("top", top)
    results = [model.sca(term) for term in as_names(terms) or _largest_terms(model)]
    residuals = model.sca(RESIDUALS) if model.table["percent"].loc[RESIDUALS] else None
    tested = set() if test is None else set(test.p_values)
    has_loadings = len(model.variables) > 1

    shares, outliers, *rest = _new_axes(2 + len(results) * (1 + has_loadings))
    percent(model if test is None else test, ax=shares)
    if residuals is None:
        cell_counts(model, ax=outliers)
    else:
        mspc(residuals, top=5, ax=outliers)
    for sca in results:
        has_p = tested.issuperset(model.design.resolve(sca.term))
        scores(sca, test=test if has_p else None, ax=rest.pop(0))
        if has_loadings:
            _draw_loadings(sca, top, rest.pop(0))
    figure = shares.figure.figure
    title = f"{model.method}: {model.formula}" + ("" if tested else f"\n{_UNTESTED}")
    figure.suptitle(title, fontsize=style.FONT_SIZE + 3, **style.AS_TYPED)
    return figure


def _new_axes(count: int) -> list[Axes]:
    import matplotlib.pyplot as plt

    rows = (count + 1) // 2
    figure = plt.figure(figsize=(_WIDTH, _ROW_HEIGHT * rows + _TITLE_HEIGHT), layout="constrained")
    # Subfigures keep one panel's long names from narrowing the panels above and below it.
    return [part.subplots() for part in figure.subfigures(rows, 2, squeeze=False).flat[:count]]


def _draw_loadings(sca: SCA, top: int, ax: Axes) -> None:
    table = sca.loadings
    is_spectrum = numeric_axis(table.index) is not None
    loadings(sca, None if is_spectrum else top, components=table.columns[:2], ax=ax)
    ax.title.set_text(f"Loadings of {sca.term}")


def _largest_terms(model: EffectModel) -> list[str]:
    """Choose among the terms that are not zero, and keep the table's order."""
    terms, ss = model.design.terms, model.table["percent"]
    present = [name for name in terms if ss[name]]
    fixed = [name for name in present if not terms[name].random] or present
    largest = sorted(fixed, key=lambda name: -ss[name])[:_DEFAULT_TERMS]
    return [name for name in fixed if name in largest]
