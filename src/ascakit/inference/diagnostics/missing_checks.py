"""Whether the low values are the missing ones, and residuals for a fit that says they are."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ascakit._structured import dense
from ascakit.factorize.censored.evidence import low_values_are_missing
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.decomposition import InMemory
from ascakit.factorize.effect_model import EffectModel
from ascakit.inference.diagnostics.findings import Verdict


def check_missing_values(model: EffectModel) -> Iterator[Verdict]:
    """Look for missingness that follows intensity, in a model that assumes there is none."""
    if not model.responses.incomplete or isinstance(model, CensoredModel):
        return
    p_value, evidence = low_values_are_missing(model.responses.values, model.design)
    finding = (
        f"The missing values look like non-detects: {evidence}. Taken as missing at random, they "
        'get values that are too high, and effects shrink. Use asca(..., missing="censored").'
    )
    yield Verdict("missing values", p_value, finding if evidence else "")


def with_drawn_non_detects(model: CensoredModel) -> CensoredModel:
    """Draw each non-detect from its fitted distribution, as for Dunn & Smyth's (1996) residuals.

    Their expectations would pass for skew and for unequal variances. The draws are always the same.
    """
    from scipy.special import log_ndtr, ndtri_exp

    data, fit, space = model.censored, model.estimates, model.design.space
    rng, absent = np.random.default_rng(0), np.isnan(data.values)
    basis = dense(space.row_basis)
    means, total = basis @ fit.coordinates, np.hypot(fit.sd, data.softness)
    # A value less its limit's noise is a truncated normal, and the value is normal given that.
    log_share = log_ndtr(np.nan_to_num(data.limits - means) / total)
    truncated = ndtri_exp(log_share - rng.exponential(size=means.shape))
    noise = fit.sd * truncated + data.softness * rng.normal(size=means.shape)
    drawn = absent & ~absent.all(axis=0)
    change = means + fit.sd / total * noise - data.completed(basis, fit.coordinates, fit.sd)[0]
    divisor = model.preprocessing.divisor
    values = model.decomposition.values() + drawn * change / (1 if divisor is None else divisor)
    power = model.decomposition.scale_power
    split = InMemory.of(values - values.mean(axis=0), space, scale_power=power)
    return replace(model, decomposition=split)
