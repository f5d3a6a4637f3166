"""Gelman's multilevel ANOVA."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ascakit._checks import check_count, counted, listing
from ascakit._progress import ProgressOption
from ascakit._types import Seed
from ascakit.design import Design
from ascakit.design.design import Names
from ascakit.design.terms import RESIDUALS
from ascakit.inference.bayes.convergence import LEAST_DRAWS
from ascakit.inference.bayes.layout import Layout
from ascakit.inference.bayes.posterior import LEAST_ESS, MOST_RHAT, sample
from ascakit.inference.bayes.priors import INTERCEPT, Prior, StudentT, read_priors
from ascakit.inference.bayes.sampler import Projections
from ascakit.methods.multilevel_result import MultilevelAnova
from ascakit.preprocess.intake import Responses, take_in

_EXACT_FIT = 1e-14  # of the total sum of squares
_MOST_STORED = 2**29  # numbers: 4 GiB


def _projected(taken: Responses, layout: Layout, intercept: StudentT) -> Projections:
    """Refuse responses that leave the residual SD without a posterior."""
    taken.refuse_gaps("Drop those samples: the design need not be balanced.")
    names = taken.variables
    if (constant := np.ptp(taken.values, axis=0) == 0).any():
        raise ValueError(f"The responses {listing(names[constant])} do not vary. Drop them.")
    data = Projections.of(taken.values, layout, intercept.location)
    exact = data.residual_ss < _EXACT_FIT * len(taken.samples)
    if layout.residual_df and exact.any():
        raise ValueError(
            f"The model fits {listing(names[exact])} exactly, so there is no noise to estimate. "
            "Remove copied rows; of an SCA, pass augmented_scores instead of scores."
        )
    return data


def _check_storage(n_responses: int, per_response: int) -> None:
    if (numbers := n_responses * per_response) > _MOST_STORED:
        raise ValueError(
            f"The draws for {counted(n_responses, 'response')} would take {numbers / 2**27:.0f} "
            "GiB. Pass fewer responses at a time or their component scores, or lower n_draws."
        )


def multilevel_anova(
    y: Any,
    formula: str | Design,
    design: Any = None,
    *,
    random: Names = (),
    fixed: Names = (),
    covariates: Names = (),
    priors: Prior | Mapping[str, Prior | StudentT] | None = None,
    n_chains: int = 8,
    n_draws: int = 1000,
    max_thinning: int = 16,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> MultilevelAnova:
    """Estimate how much each term matters, as the standard deviation of its effects.

    Every term is a batch of normal effects, one for each level, with a standard deviation of its
    own. All are estimated together, so no error terms are needed and the design may be
    unbalanced or unreplicated.

    Parameters
    ----------
    y : Series, DataFrame or array
        A response, or samples x responses, such as component scores. Each is fitted on its own.
    formula, design, covariates
        As for :func:`asca`. Slopes are per standard deviation of their covariate.
    random, fixed : str or sequence of str
        As for :func:`asca`. They change no SD, only which factors make the cells of `cell_means`.
    priors : prior or mapping, optional
        From :mod:`ascakit.inference.bayes`: one for the SDs of all terms, or a mapping from terms,
        ``"Residuals"`` and ``"Intercept"``. Each SD's default is half-t with 3 df and the SD of
        the response as its scale, so units do not matter.
    n_chains, n_draws : int
        The number of chains, and of draws kept from each.
    max_thinning : int
        Until every R-hat is at most 1.01 and every ESS at least 400, the chains run on and keep
        every 2nd, 4th, ... sweep, up to this limit.
    rng : int or Generator, optional
    progress : bool or "auto"

    Returns
    -------
    MultilevelAnova

    Warns
    -----
    RuntimeWarning
        If the chains have not mixed at the limit.

    References
    ----------
    Gelman (2005), Annals of Statistics 33:1. Yu & Meng (2011), J. Comput. Graph. Stat. 20:531.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> formula = "variety * nitrogen + (1|block/variety)"
    >>> fit = ak.multilevel_anova(oats.responses, formula, oats.design, rng=0)
    >>> fit.summary["s"].idxmax()
    'nitrogen'
    >>> fit.cell_means.shape
    (8000, 12)
    """
    n_chains = check_count("n_chains", n_chains, 2)
    n_draws = check_count("n_draws", n_draws, LEAST_DRAWS)
    max_thinning = check_count("max_thinning", max_thinning)
    # Type II admits empty cells and partly confounded terms, which this model can fit.
    lenient = {} if isinstance(formula, Design) else {"ss_type": 2}
    taken, read = take_in(
        y, formula, design, random=random, fixed=fixed, covariates=covariates, **lenient
    )
    layout = Layout(read)
    _check_storage(len(taken.variables), n_chains * n_draws * len(layout.owner))
    intercept, sd_priors = read_priors(priors, read, read.df | {RESIDUALS: layout.residual_df})
    data = _projected(taken, layout, intercept)
    posterior = sample(
        layout,
        data,
        (intercept, list(sd_priors.values())),
        n_chains=n_chains,
        n_draws=n_draws,
        max_thinning=max_thinning,
        rng=np.random.default_rng(rng),
        progress=progress,
    )
    if len(poor := np.flatnonzero(~posterior.mixed.all(axis=1))):
        warnings.warn(
            f"The chains of {listing(taken.variables[poor])} have not mixed: R-hat reaches "
            f"{posterior.rhat.max():.3f} (limit {MOST_RHAT}) and ESS falls to "
            f"{posterior.ess.min():.0f} (limit {LEAST_ESS}). Raise n_draws or max_thinning.",
            RuntimeWarning,
            stacklevel=2,
        )
    classical = layout.least_squares(data.coordinates) * data.unit[:, None]
    every_prior: dict[str, Prior | StudentT] = {INTERCEPT: intercept, **sd_priors}
    return MultilevelAnova(read, taken.variables, every_prior, layout, posterior, classical)
