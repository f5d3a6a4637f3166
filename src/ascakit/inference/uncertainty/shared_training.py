"""The variance that cross-fitted scores gain because the folds train on each other.

Unit i's error is projected on loadings that hold unit j's, and j's on loadings that hold i's, so
both scores contain the inner product of the two. Their scatter does not show this covariance. Over
all pairs it is tr(C²), for the cross-covariance C of a level's estimate with the loadings, as in
the variance of a U-statistic (Chen and Qin 2010). The optimism of the level's score is tr(C). If C
is a multiple of the error covariance S, then

    tr(C²) = optimism² / f,    f = tr(S)² / tr(S²),

where f is the effective number of dimensions of the errors (Box 1954).
"""

import numpy as np

from ascakit._groups import group_sums
from ascakit._linalg import compressed, orthonormal, squared_norm, without
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats
from ascakit.inference.uncertainty.cross_fitting import CrossFitted, CrossFitting


def shared_deviations(
    fitting: CrossFitting, fitted: CrossFitted, variance: Floats, df: Floats | int
) -> Floats:
    """Return the root of what `variance` lacks, samples x components, with the optimism's sign.

    `variance` is that of each level's score by the scatter of the units, on `df` degrees of
    freedom. Where f cannot be estimated, it stands in as the Cauchy-Schwarz bound on tr(C²).
    """
    optimism, folds = fitting.estimator.effect_basis @ fitted.optimism, fitted.n_folds
    # Of K folds, K (K - 1) ordered pairs covary, each by a (K - 1)² th of optimism² / f. The
    # covariance also takes a df-th of itself out of the scatter, as that of any mean does.
    squares = optimism**2 * inverse_dimensions(fitting) * folds / (folds - 1) * (1 + 1 / df)
    return np.asarray(
        np.copysign(np.sqrt(np.where(np.isnan(squares), variance, squares)), optimism)
    )


def inverse_dimensions(fitting: CrossFitting) -> Floats:
    """Estimate 1 / f for each component, or NaN if the units are too few to form two halves.

    It is tr(S₁ S₂) / (tr S₁ tr S₂), from the residuals of two separate fits. Within one fit they
    are correlated, and units of unequal variance would pass for a few strong dimensions.
    """
    estimator, loadings = fitting.estimator, fitting.loadings
    if loadings.shape[1] == len(loadings):
        return np.zeros(len(loadings))
    values = estimator.whitened(fitting.preprocessed(fitting.model.preprocessing))
    values /= np.abs(values).max() or 1  # fourth powers follow
    scores = values @ loadings
    # Errors within the loadings' span only rotate them, and add next to no optimism.
    values -= scores @ loadings.T
    weights = estimator.weights @ (estimator.weights.T @ scores)
    halves = estimator.units.halves()
    residuals = [without(orthonormal(estimator.basis[rows]), values[rows]) for rows in halves]
    units = [np.unique(estimator.units.of_sample[rows], return_inverse=True)[1] for rows in halves]
    inverse = np.full(loadings.shape[1], np.nan)
    for component, weight in enumerate(weights.T if all(map(len, halves)) else []):
        first, second = (
            compressed(group_sums(weight[rows, None] * half, unit).T)
            for rows, half, unit in zip(halves, residuals, units, strict=True)
        )
        sizes = squared_norm(first), squared_norm(second)
        if min(sizes) > RANK_TOLERANCE**2 * squared_norm(weight[:, None] * values):
            inverse[component] = squared_norm(first.T @ second / np.sqrt(sizes[0])) / sizes[1]
    return inverse
