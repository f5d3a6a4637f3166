"""Partial redundancy analysis, of a table or of distances (db-RDA)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_count
from ascakit._linalg import complement, extension, row_squares, symmetric_eigen
from ascakit._result import Section
from ascakit._structured import Matrix, dense
from ascakit._tolerances import GRAM_RESOLUTION, NEGLIGIBLE, SAME_VALUE
from ascakit._types import Floats
from ascakit.design.terms import RESIDUALS
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Origin, Projected, component_names
from ascakit.factorize.partition import Partition
from ascakit.factorize.sca import term_labels
from ascakit.factorize.svd import check_enough, leading_axes, signs
from ascakit.inference.permanova import Permanova
from ascakit.methods.shared_steps import model_terms, rounding_ss


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartialRDA(Projected):
    """The constrained axes of a term, after other terms have been partialled out.

    It has the attributes of :class:`Components`, and these. `scores` are the fitted ("LC")
    scores, in the units of the preprocessed data or of the distances. Distances have no loadings.

    Attributes
    ----------
    augmented_scores : DataFrame
        The sample ("WA") scores: the data less the conditioning terms, times the loadings.
    conditioned_on : tuple of str
        The terms that were partialled out.
    eigenvalues : Series
        Each axis's sum of squares over n - 1.
    inertia : Series
        The ``total`` variance and its ``conditional``, ``constrained`` and ``residual`` parts.
    """

    conditioned_on: tuple[str, ...]
    eigenvalues: pd.Series
    inertia: pd.Series

    def _sections(self) -> Iterator[Section]:
        yield from Projected._sections(self)
        yield f"Conditioned on {', '.join(self.conditioned_on) or 'the mean alone'}."
        yield self.inertia.to_frame()


@dataclass(frozen=True, eq=False)
class _ConstrainedAxes:
    """Some axes' sums of squares, that of all positive ones, and the LC and WA scores."""

    ss: Floats
    total_ss: float
    loadings: Floats
    fitted: Floats
    observed: Floats


def _of_table(
    model: ASCAModel, constrained: Matrix, free: Matrix, n_components: int | None, name: str
) -> _ConstrainedAxes:
    data = model.decomposition
    core = constrained.T @ data.coordinates
    axes = leading_axes(core, n_components, repr(name), rounding_ss(model))
    on_axes = data.coordinates @ axes.loadings
    fitted = data.rows(constrained @ (constrained.T @ on_axes))
    observed = data.rows(free @ (free.T @ on_axes)) + data.residuals @ axes.loadings
    return _ConstrainedAxes(axes.ss, axes.total_ss, axes.loadings, fitted, observed)


def _of_distances(
    data: Partition, constrained: Matrix, free: Matrix, n_components: int | None, name: str
) -> _ConstrainedAxes:
    """Take the eigenvectors u of the fitted inner products.

    The LC scores are ``u sqrt(λ)``. The WA scores are ``G u / sqrt(λ)``, for the inner products G
    with the conditioning terms partialled out.
    """
    count = None if n_components is None else check_count("n_components", n_components)
    values, vectors = symmetric_eigen(data.fit_gram(constrained))
    positive = np.flatnonzero(values > SAME_VALUE * abs(data.total_ss))[::-1]
    if not len(positive):
        raise InputError(f"{name!r} explains none of the distances, so it has no axes.")
    check_enough(count, len(positive), repr(name))
    ss, axes = values[positive[:count]], dense(constrained @ vectors[:, positive[:count]])
    rows = data.space.row_basis
    in_fit = rows @ (free @ (data.fit_gram(free) @ (free.T @ axes)))
    fitted = rows @ axes * np.sqrt(ss)
    observed = (in_fit + data.fit_by_residuals(axes).T) / np.sqrt(ss)
    sign, no_loadings = signs(fitted), np.empty((0, len(ss)))
    return _ConstrainedAxes(ss, values[positive].sum(), no_loadings, fitted * sign, observed * sign)


def partial_rda(
    model: ASCAModel | Permanova, term: str, n_components: int | None = None
) -> PartialRDA:
    """Find the axes that a term explains best, once other terms are partialled out (partial RDA).

    The conditioning terms are those that the model's sums of squares adjust the term for: all
    others under Type III, those that do not contain it under Type II, and those before it under
    Type I. In a balanced design the axes are those of ``model.sca(term)``.

    Parameters
    ----------
    model : ASCAModel or Permanova
        A fit from :func:`ascakit.asca`, or for distance-based RDA from :func:`ascakit.permanova`.
    term : str
        A term, or a sum of terms.
    n_components : int, optional
        The default is all that the term has. Fewer make a reduced-rank regression.

    Returns
    -------
    PartialRDA

    See Also
    --------
    prc : The partial RDA of treatments, conditioned on time.
    permutation_test : Its test of the term is the test of all the constrained axes together.

    Notes
    -----
    Under imbalance the fitted scores vary within a level of the term, because the term's coding
    is adjusted for the conditioning terms too. Levels and cells whose effect an empty cell hides
    get NaN.

    Negative eigenvalues of distances are kept in the inertia, as in vegan's ``dbrda``, but have no
    axis.

    References
    ----------
    ter Braak (2023), Chemom. Intell. Lab. Syst. 240:104898.
    McArdle & Anderson (2001), Ecology 82:290.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype + diet", data.design, scale="auto")
    >>> rda = ak.partial_rda(model, "diet")
    >>> rda.conditioned_on, rda.loadings.shape
    (('genotype',), (141, 4))
    """
    data: Partition
    if isinstance(model, Permanova):
        design, data, ss = model.design, model.decomposition, model._squares.ss
        if RESIDUALS in (terms := design.resolve(term)):
            raise InputError("partial_rda describes terms of the formula. For all else, use pcoa.")
    else:
        terms = model_terms("partial_rda", model, term)
        design, data, ss = model.design, model.decomposition, model.ss
    space, name = design.space, " + ".join(terms)
    adjusted = {other for one in terms for other in space.adjusted_for[one]}
    conditions = tuple(one for one in design.terms if one in adjusted - set(terms))
    conditioned = space.span(conditions)
    constrained, free = extension(conditioned, space.span(terms)), complement(conditioned)
    if isinstance(model, Permanova):
        axes = _of_distances(data, constrained, free, n_components, name)
        samples, variables = design.table.index, pd.Index([])
    else:
        axes = _of_table(model, constrained, free, n_components, name)
        samples, variables = model.samples, model.variables

    shown = design.comparable(terms)
    if design.not_estimable and not any(design.terms[one].covariates for one in terms):
        # A cell that is in none of the term's contrasts would score zero, whatever its effect.
        shown = shown & (row_squares(space.basis @ constrained) > NEGLIGIBLE**2)[space.cell]
    fitted, observed = np.where(shown[:, None], [axes.fitted, axes.observed], np.nan)
    parts = {
        "total": data.total_ss,
        "conditional": data.ss(conditioned),
        "constrained": data.ss(constrained),
        "residual": data.residual_ss + data.ss(free @ complement(free.T @ constrained)),
    }
    df, names = space.n_rows - 1, component_names(len(axes.ss))
    euclidean = np.isclose(axes.total_ss, parts["constrained"], rtol=GRAM_RESOLUTION**0.5, atol=0)
    return PartialRDA(
        method="db-RDA" if isinstance(model, Permanova) else "Partial RDA",
        term=name,
        scores=pd.DataFrame(fitted, samples, names),
        augmented_scores=pd.DataFrame(observed, samples, names),
        loadings=pd.DataFrame(axes.loadings, variables, names),
        explained_variance_ratio=pd.Series(axes.ss / axes.total_ss, names),
        explained_of=f"the {name} effect" + ("" if euclidean else "'s positive eigenvalues"),
        labels=term_labels(design, terms).set_axis(samples),
        origin=Origin(design, ss),
        augmented_with="Residuals",
        conditioned_on=conditions,
        eigenvalues=pd.Series(axes.ss / df, names),
        inertia=pd.Series(parts, name="inertia") / df,
    )
