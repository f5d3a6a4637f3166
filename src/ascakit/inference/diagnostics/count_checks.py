"""Checks of a table of counts that was given to a linear model."""

from collections.abc import Iterator

import numpy as np

from ascakit.factorize import ASCAModel
from ascakit.inference.diagnostics.findings import Verdict
from ascakit.preprocess.counts import TMM, LogCPM
from ascakit.preprocess.normalisation import CLR, PQN, SNV, InternalStandard, Median, TotalSum

_NORMALISATIONS = TotalSum, Median, PQN, InternalStandard, CLR, SNV, TMM, LogCPM
# The totals of a few variables are those variables, and no depth.
_LEAST_VARIABLES, _UNEQUAL_DEPTH = 20, 2
_SPARSE = 0.3


def _unequal_depth(model: ASCAModel) -> str:
    if any(isinstance(step, _NORMALISATIONS) for step in model.pipeline.steps):
        return ""
    totals = np.nansum(model.responses.values, axis=1)
    if totals.max() < _UNEQUAL_DEPTH * totals.min():
        return ""
    return (
        f"The data look like counts, and the samples' totals run from {totals.min():,.0f} to "
        f"{totals.max():,.0f}. If that is sequencing depth or effort, it passes for biology. For "
        'RNA-seq, use preprocess=["tmm", "logcpm"], weights="voom". For sparse counts, use '
        'glm_asca with offset="depth".'
    )


def _sparsity(model: ASCAModel, *, presences: bool) -> str:
    values = model.responses.values
    if (zeros := np.mean(values[:, values.any(axis=0)] == 0)) < _SPARSE:
        return ""
    kind, family = ("presences", ' with family="binomial"') if presences else ("counts", "")
    return (
        f"The data look like {kind}, and {100 * zeros:.0f}% are zeros. The F-tests of anova then "
        f"make false discoveries. Use glm_asca{family}, or drop the rare variables."
    )


def check_counts(model: ASCAModel) -> Iterator[Verdict]:
    """Look for unequal depth and for many zeros, if all values are whole and none is negative."""
    if model.responses.stored:
        return
    values = model.responses.values
    if (values < 0).any() or (values % 1 > 0).any():
        return
    presences = bool(np.nanmax(values) <= 1)
    if values.shape[1] >= _LEAST_VARIABLES and not presences:
        yield Verdict("depth", finding=_unequal_depth(model))
    if not values.all():
        yield Verdict("sparsity", finding=_sparsity(model, presences=presences))
