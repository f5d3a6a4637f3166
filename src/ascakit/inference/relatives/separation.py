"""The test of ANOVA-PCA: whether an effect stands out of noise that is reduced step by step."""

from functools import partial

import numpy as np
import pandas as pd

from ascakit._interrupts import interruptibly
from ascakit._linalg import flipped
from ascakit._progress import ProgressOption
from ascakit._types import Floats, Seed
from ascakit.design.effects import EffectMap
from ascakit.factorize import ASCAModel
from ascakit.factorize.relatives.partial_least_squares import squares
from ascakit.factorize.relatives.prediction import noise_terms
from ascakit.inference.resampling.engine import p_value
from ascakit.inference.resampling.redrawing import Redrawn, redraw

SCORES_TESTED = 2


def _axes(tables: Floats) -> Floats:
    """Return the principal axes of each table of a stack, the leading one first."""
    products = flipped(tables) @ tables
    cost = products.size * products.shape[-1]
    return np.asarray(interruptibly(lambda: np.linalg.eigh(products)[1], cost)[..., ::-1])


def _share(effect: Floats, noise: Floats, count: int) -> Floats:
    leading = _axes(effect + noise)[..., :count]
    between, within = squares(effect @ leading), squares(noise @ leading)
    return between / (between + within)


def _separations(
    basis: Floats, own: EffectMap, error: EffectMap | None, count: int, most: int, values: Floats
) -> Floats:
    """Return the effect's share of the leading scores, for each table and each reduction."""
    coordinates = basis.T @ values
    effect = (basis @ own.span) @ (own.estimator @ coordinates)
    if error is not None:
        coordinates = coordinates - error.span @ (error.estimator @ coordinates)
    noise = values - basis @ coordinates
    shares = [_share(effect, noise, count)]
    for axis in np.moveaxis(_axes(noise)[..., :most], -1, 0) if most else ():
        noise -= (noise @ axis[..., None]) * axis[:, None]
        shares.append(_share(effect, noise, count))
    # Rounding must not rank shares that are all 0, or all 1.
    return np.stack(shares, axis=-1).round(12)


def _test_table(drawn: Redrawn) -> pd.DataFrame:
    """Test each reduction, and adjust by the smallest p-value of each draw."""
    from scipy.stats import rankdata

    pooled = drawn.null if drawn.exact else np.vstack([drawn.observed, drawn.null])
    p = p_value(drawn.observed, drawn.null, exact=drawn.exact)
    smallest = rankdata(-pooled, method="max", axis=0).min(axis=1, keepdims=True) / len(pooled)
    columns = {
        "separation": drawn.observed,
        "p_value": p,
        "p_adjusted": p_value(-p, -smallest, exact=True),
    }
    return pd.DataFrame(columns).rename_axis("reduce")


def separation_test(
    model: ASCAModel,
    terms: tuple[str, ...],
    most: int,
    n_permutations: int,
    rng: Seed,
    progress: ProgressOption,
) -> tuple[pd.DataFrame, str]:
    """Test each reduction up to `most`. Return the table, and how the null data were drawn."""
    design = model.design
    random = noise_terms(design, terms)[:-1]
    maps = design.effect_map(terms), design.effect_map(random) if random else None
    count = min(sum(design.df[name] for name in terms), SCORES_TESTED)
    figures = partial(_separations, design.space.row_basis, *maps, count, most)
    drawn = redraw(model, " + ".join(terms), figures, n_permutations, rng, progress)
    table = _test_table(drawn)
    return table, drawn.described(table["p_value"].min())
