"""Running the chains until they agree."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ascakit._groups import spans
from ascakit._progress import Progress, ProgressOption
from ascakit._types import Bools, Floats, Ints
from ascakit.inference.bayes.convergence import ess, rhat
from ascakit.inference.bayes.layout import Layout
from ascakit.inference.bayes.priors import Prior, StudentT
from ascakit.inference.bayes.sampler import Projections, Sampler, starting_sds

MOST_RHAT, LEAST_ESS = 1.01, 400
_WARM_UP = 150
_MOST_DRAWN_AT_ONCE = 2**23  # numbers
_CHUNK_ENTRIES = 2**18


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws and their checks, in the units of the data. The first axis is the responses."""

    effects: Floats
    """Responses x chains x draws x effects, the intercept first."""
    sigma: Floats
    """Responses x chains x draws x the terms and the residuals, like `s`."""
    s: Floats
    rhat: Floats
    ess: Floats
    thinning: Ints

    @property
    def mixed(self) -> Bools:
        """Marks the responses x terms whose R-hat and ESS are good enough."""
        return (self.rhat <= MOST_RHAT) & (self.ess >= LEAST_ESS)

    def take(self, rows: slice) -> Self:
        """Keep some responses."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


def _finite_sds(layout: Layout, data: Projections, effects: Floats) -> Floats:
    """Return the finite-population SDs of each term's constrained effects, and of the errors."""
    variances = [
        np.square(batch.cleared(effects[..., batch.place])).sum(axis=-1) / batch.df
        for batch in layout.batches[1:]
    ]
    fitted = effects.reshape(-1, effects.shape[-1]) @ layout.design_matrix.T
    errors = data.coordinates[:, None] - fitted.reshape(*effects.shape[:-1], -1)
    constant, n_samples = layout.parts[0][:, 0], len(layout.design)
    errors -= (errors @ constant / n_samples)[..., None] * constant
    error_ss = np.square(errors).sum(axis=-1) + data.residual_ss[:, None]
    return np.asarray(np.sqrt(np.stack([*variances, error_ss / (n_samples - 1)], axis=-1)))


def _record(sampler: Sampler, n_chains: int, n_draws: int, thinning: int) -> Posterior:
    data = sampler.data
    effects = np.empty((len(sampler.sds), n_draws, sampler.effects.shape[1]))
    sigma = np.empty((len(sampler.sds), n_draws, sampler.sds.shape[1] - 1))
    for draw in range(n_draws):
        for _ in range(thinning):
            sampler.sweep()
        effects[:, draw], sigma[:, draw] = sampler.effects, sampler.sds[:, 1:]
    chunks = spans(n_draws, max(_CHUNK_ENTRIES // sampler.effects.size, 1))
    s = np.hstack([_finite_sds(sampler.layout, data, effects[:, chunk]) for chunk in chunks])
    unit = data.unit[:, None, None]
    effects, sigma, s = (np.multiply(x, unit, out=x) for x in (effects, sigma, s))
    effects[..., 0] += data.centre[:, None]
    effects, sigma, s = (x.reshape(-1, n_chains, *x.shape[1:]) for x in (effects, sigma, s))
    both = np.moveaxis(np.stack([sigma, s]), -1, 2)
    checks = rhat(both).max(axis=0), ess(both).min(axis=0)
    return Posterior(effects, sigma, s, *checks, np.full(len(s), thinning))


def sample(
    layout: Layout,
    data: Projections,
    priors: tuple[StudentT, Sequence[Prior]],
    *,
    n_chains: int,
    n_draws: int,
    max_thinning: int,
    rng: np.random.Generator,
    progress: ProgressOption,
) -> Posterior:
    """Sample each response. Where its chains disagree, go on for twice as long, and thin."""
    n_responses, n_effects, n_sds = len(data.unit), len(layout.owner), len(priors[1])
    posterior = Posterior(
        effects=np.empty((n_responses, n_chains, n_draws, n_effects)),
        sigma=np.empty((n_responses, n_chains, n_draws, n_sds)),
        s=np.empty((n_responses, n_chains, n_draws, n_sds)),
        rhat=np.empty((n_responses, n_sds)),
        ess=np.empty((n_responses, n_sds)),
        thinning=np.empty(n_responses, dtype=np.intp),
    )
    group = max(_MOST_DRAWN_AT_ONCE // (n_chains * n_draws * (n_effects + 20 * n_sds)), 1)
    sds = starting_sds(layout, data.take(np.arange(n_responses).repeat(n_chains)), rng)
    sds = sds.reshape(n_responses, n_chains, -1)
    waiting, thinning = np.arange(n_responses), 1
    while len(waiting) and thinning <= max_thinning:
        with Progress(len(waiting), f"Sampling, 1 in {thinning}", progress) as bar:
            for rows in np.array_split(waiting, -(-len(waiting) // group)):
                start = sds[rows].reshape(len(rows) * n_chains, -1)
                sampler = Sampler(layout, data.take(rows.repeat(n_chains)), priors, start, rng)
                for _ in range(_WARM_UP):
                    sampler.sweep()
                drawn = _record(sampler, n_chains, n_draws, thinning)
                for field in fields(drawn):
                    getattr(posterior, field.name)[rows] = getattr(drawn, field.name)
                sds[rows] = sampler.sds.reshape(len(rows), n_chains, -1)
                bar.advance(len(rows))
        waiting, thinning = np.flatnonzero(~posterior.mixed.all(axis=1)), 2 * thinning
    return posterior
