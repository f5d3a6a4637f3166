"""A test's scheme under sample weights, by which its data and design are whitened.

The robust test allows the whitened errors any variances, so weights that are wrong cost power but
do not bias it. Where a term's units are subjects, the weights act within their means.
"""

from dataclasses import replace

import numpy as np

from ascakit._groups import combine, first_rows
from ascakit._linalg import extension
from ascakit.design import Design, Units
from ascakit.design.whitened import WhitenedDesign, whitened_space
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.robust.form import form_on, form_on_clusters
from ascakit.inference.resampling.robust.unit_rows import UnitRows


def _whitened_hypothesis(hypothesis: Hypothesis, design: WhitenedDesign) -> Hypothesis:
    """Restate a hypothesis about samples in the whitened model."""
    space = design.space
    if hypothesis.space is not design.plain.space:  # a contrast, or a model with blocks
        space = whitened_space(hypothesis.space, design.weights, {})
    basis = extension(space.span(hypothesis.adjusted_for), space.spans[hypothesis.term.name])
    return replace(hypothesis, space=space, basis=basis, directions=basis)


def has_pair_of_units(design: Design, units: Units) -> bool:
    """Tell whether some cell of the fixed factors has its samples from just two subjects.

    Their residuals show the variance of their difference. That gives the variance of their plain
    mean, but not of a weighted one, so a test between subjects would be biased by wrong weights.
    """
    if units.means is None:
        return False
    cell = design.levels(design.fixed_factors)
    visits = first_rows(combine([cell, units.of_sample], len(cell)))
    return bool((np.bincount(cell[visits]) == 2).any())


def whitened_scheme(scheme: Scheme, design: WhitenedDesign) -> Scheme:
    """Keep a robust test's clusters. Rotate where the whitened design has no such test."""
    if (units := scheme.hypothesis.units).means is not None:
        hypothesis = replace(scheme.hypothesis, units=design.units(units.name))
        return replace(scheme, hypothesis=hypothesis)
    hypothesis, clusters = _whitened_hypothesis(scheme.hypothesis, design), ""
    if scheme.form is not None and not isinstance(scheme.form.rows, UnitRows):
        subjects = hypothesis.random_strata
        form, clusters = form_on_clusters(hypothesis, subjects.codes), subjects.names[0]
    else:
        form = None if scheme.method == "rotation" else form_on(UnitRows(hypothesis), hypothesis)
    remark = "" if form or scheme.method == "rotation" else "the weights are taken as exact"
    method = "rotation" if form is None else "robust"
    return Scheme(hypothesis, method, scheme.strata, remark or scheme.remark, form, clusters)
