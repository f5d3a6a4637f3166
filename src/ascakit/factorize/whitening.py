"""Data under sample weights: their weighted SDs, and their whitening."""

import numpy as np

from ascakit._linalg import column_squares
from ascakit._types import Floats
from ascakit.design.whitened import WhitenedDesign
from ascakit.factorize.decomposition import Decomposition, InMemory


def _whitened_values(data: Decomposition, weights: Floats) -> Floats:
    """Return ``sqrt(W) (Y - weighted mean)``, with zeros for the missing values."""
    values, own = data.values(), weights[:, None]
    if data.missing_mask is not None:
        own = own * ~data.missing_mask
    values -= np.einsum("ij,ij->j", np.broadcast_to(own, values.shape), values) / own.sum(axis=0)
    values *= np.sqrt(own)
    return values


def to_weighted_sds(data: Decomposition, weights: Floats) -> Floats:
    """Return the factors that put each variable's weighted SD in the place of its plain one."""
    if not np.any(data.scale_power):
        return np.ones(data.shape[1])
    plain = column_squares(_whitened_values(data, np.ones(len(weights))))
    weighted = column_squares(_whitened_values(data, weights))
    ratios = np.divide(plain, weighted, out=np.ones_like(plain), where=weighted > 0)
    return np.asarray(ratios ** (data.scale_power / 2))


def whitened_data(
    data: Decomposition, design: WhitenedDesign, factors: Floats | float = 1.0
) -> InMemory:
    """Split the whitened data by a whitened design, with a factor on each variable."""
    values = _whitened_values(data, design.weights)
    values *= factors
    step = None if data.rank_step is None else data.rank_step * factors
    options = {"scale_power": data.scale_power, "rank_step": step}
    return InMemory.of(values, design.space, data.missing_mask, **options)
