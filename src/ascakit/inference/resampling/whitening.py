"""Sample weights as a whitening: data and design are multiplied by the roots of the weights.

The robust test allows the whitened errors any variances, so weights that are wrong cost power but
do not bias it. Where a term's units are complete subjects, the weights act within their means.
"""

from dataclasses import replace

import numpy as np

from ascakit._linalg import without
from ascakit._structured import dense
from ascakit._types import Floats
from ascakit.design.space import Space
from ascakit.factorize.decomposition import Decomposition, InMemory
from ascakit.factorize.weighted import weighted_split
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.robust.form import form_on, form_on_clusters
from ascakit.inference.resampling.robust.unit_rows import UnitRows


def whitened_hypothesis(hypothesis: Hypothesis, weights: Floats) -> Hypothesis:
    """Restate a hypothesis about samples in the whitened model."""
    space, name = hypothesis.space, hypothesis.term.name
    roots = np.sqrt(weights)[:, None]
    codings = {n: roots * dense(space.basis @ span)[space.cell] for n, span in space.spans.items()}
    whitened = Space(
        np.arange(len(roots)), codings, {name: hypothesis.adjusted_for}, constant=roots
    )
    basis = whitened.hypotheses[name]
    return replace(hypothesis, space=whitened, basis=basis, directions=basis)


def whitened_scheme(scheme: Scheme, weights: Floats) -> Scheme:
    """Keep a robust test's clusters. Rotate where the whitened design has no such test."""
    hypothesis, clusters = whitened_hypothesis(scheme.hypothesis, weights), ""
    if scheme.form is not None and not isinstance(scheme.form.rows, UnitRows):
        subjects = hypothesis.random_strata
        form, clusters = form_on_clusters(hypothesis, subjects.codes), subjects.names[0]
    else:
        form = None if scheme.method == "rotation" else form_on(UnitRows(hypothesis), hypothesis)
    remark = "" if form or scheme.method == "rotation" else "the weights are taken as exact"
    method = "rotation" if form is None else "robust"
    return Scheme(hypothesis, method, scheme.strata, remark or scheme.remark, form, clusters)


def whitened_data(data: Decomposition, space: Space, weights: Floats) -> InMemory:
    """Split the whitened data by a whitened model. Scaled variables get their weighted SD."""
    observed = np.ones((len(weights), 1)) if data.missing_mask is None else ~data.missing_mask
    values, own = data.values(), weights[:, None] * observed
    values -= (own * values).sum(axis=0) / own.sum(axis=0)
    plain = np.square(values * observed).sum(axis=0)
    values *= np.sqrt(own)
    squares = np.square(values).sum(axis=0)
    factors = (plain / np.where(squares > 0, squares, np.inf)) ** (data.scale_power / 2)
    step = None if data.rank_step is None else data.rank_step * factors
    options = {"scale_power": data.scale_power, "rank_step": step}
    return InMemory.of(values * factors, space, data.missing_mask, **options)


def weighted_means(data: Decomposition, weights: Floats) -> InMemory:
    """Give the data whitened residuals, and the weighted fit from which the units' means follow."""
    space, observed = data.space, 1.0 if data.missing_mask is None else ~data.missing_mask
    fit = weighted_split(data.values(), space, weights[:, None] * observed)
    residuals = np.sqrt(weights)[:, None] * fit.residuals
    if data.missing_mask is None:
        residuals = without(space.row_basis, residuals)
    return replace(data.columns(slice(None)), _coordinates=fit.coordinates, _residuals=residuals)
