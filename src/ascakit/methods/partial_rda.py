"""Partial redundancy analysis."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from ascakit._linalg import complement, extension
from ascakit._result import Section
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Projected, component_fields
from ascakit.factorize.svd import leading_axes
from ascakit.methods.shared_steps import model_terms, rounding_ss, term_fields


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartialRDA(Projected):
    """The constrained axes of a term, after other terms have been partialled out.

    It has the attributes of :class:`Components`, and these. `scores` are the fitted ("LC")
    scores, in the units of the preprocessed data.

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
        yield self.inertia.to_frame().T


def partial_rda(model: ASCAModel, term: str, n_components: int | None = None) -> PartialRDA:
    """Find the axes that a term explains best, once other terms are partialled out (partial RDA).

    The conditioning terms are those that the model's sums of squares adjust the term for: all
    others under Type III, those that do not contain it under Type II, and those before it under
    Type I. In a balanced design the axes are those of ``model.sca(term)``.

    Parameters
    ----------
    model : ASCAModel
        A fit from :func:`ascakit.asca`.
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
    is adjusted for the conditioning terms too.

    References
    ----------
    ter Braak (2023), Chemom. Intell. Lab. Syst. 240:104898.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype + diet", data.design, scale="auto")
    >>> rda = ak.partial_rda(model, "diet")
    >>> rda.conditioned_on, rda.loadings.shape
    (('genotype',), (141, 4))
    """
    terms = model_terms("partial_rda", model, term)
    space, data = model.design.space, model.decomposition
    adjusted = {other for name in terms for other in space.adjusted_for[name]}
    conditions = tuple(name for name in model.design.terms if name in adjusted - set(terms))
    conditioned = space.span(conditions)
    constrained = extension(conditioned, space.span(terms))
    core = constrained.T @ data.coordinates
    axes = leading_axes(core, n_components, repr(" + ".join(terms)), rounding_ss(model))

    free, on_axes = complement(conditioned), data.coordinates @ axes.loadings
    fitted = data.rows(constrained @ (constrained.T @ on_axes))
    observed = data.rows(free @ (free.T @ on_axes)) + data.residuals @ axes.loadings
    shares = axes.ss / axes.total_ss
    fields = component_fields(model.responses, fitted, axes.loadings, shares, observed)
    ss = {
        "total": data.total_ss,
        "conditional": data.ss(conditioned),
        "constrained": axes.total_ss,
        "residual": data.residual_ss + data.ss(free @ complement(free.T @ constrained)),
    }
    df = space.n_rows - 1
    return PartialRDA(
        method="Partial RDA",
        **fields,
        **term_fields(model, terms),
        augmented_with="Residuals",
        conditioned_on=conditions,
        eigenvalues=pd.Series(axes.ss / df, fields["scores"].columns),
        inertia=pd.Series(ss, name="inertia") / df,
    )
