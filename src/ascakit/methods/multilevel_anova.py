"""Gelman's multilevel ANOVA."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import (
    InputError,
    as_names,
    check_count,
    check_share,
    counted,
    listing,
    suggestion,
)
from ascakit._extras import require
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._tolerances import OUTSIDE_SPAN
from ascakit._types import Floats, Seed
from ascakit.design import Design
from ascakit.design.design import Names
from ascakit.design.terms import RESIDUALS
from ascakit.inference.bayes.batches import Batch, mean_map
from ascakit.inference.bayes.convergence import LEAST_DRAWS
from ascakit.inference.bayes.layout import Layout
from ascakit.inference.bayes.posterior import LEAST_ESS, MOST_RHAT, Posterior, sample
from ascakit.inference.bayes.priors import INTERCEPT, Prior, StudentT, read_priors
from ascakit.inference.bayes.sampler import Projections
from ascakit.preprocess.intake import Responses, read_tables

_MOST_STORED = 2**29  # numbers: 4 GiB


def _interval(draws: Floats, name: str, confidence: float) -> dict[str, Floats]:
    """Return the median and the central interval of each column."""
    tail = (1 - check_share("confidence", confidence)) / 2
    quantiles = np.quantile(draws, [0.5, tail, 1 - tail], axis=0)
    return dict(zip([name, f"{name}_low", f"{name}_high"], quantiles, strict=True))


def _pooled(chains: Floats) -> Floats:
    return chains.reshape(-1, chains.shape[-1])


def _contrast_weights(weights: Mapping[Any, float], cells: pd.Index) -> Floats:
    places = {cell: place for place, cell in enumerate(cells)}
    vector = np.zeros((len(cells), 1))
    for cell, weight in weights.items():
        if cell not in places:
            raise InputError(f"There is no level {cell!r}. Choose from {listing(cells, 12)}.")
        vector[places[cell]] = weight
    if not (np.isfinite(vector).all() and vector.any()):
        raise InputError(f"weights={weights!r} must be finite numbers, and not all zero.")
    return vector


def _contrast_table(draws: Floats, confidence: float) -> pd.DataFrame:
    positive = {"probability_positive": (draws > 0).mean(axis=0)}
    return pd.DataFrame(_interval(draws, "estimate", confidence) | positive)


def _pair_table(means: Floats, cells: pd.Index, confidence: float) -> pd.DataFrame:
    """Compare each row of cells x draws with the later ones, never holding all pairs' draws."""
    first, second = np.triu_indices(len(cells), 1)
    parts = [_contrast_table((row - means[i + 1 :]).T, confidence) for i, row in enumerate(means)]
    labels = pd.DataFrame({"level_1": cells[first], "level_2": cells[second]})
    return labels.join(pd.concat(parts, ignore_index=True))


@dataclass(frozen=True, eq=False, repr=False)
class MultilevelAnova(Result):
    """The posterior of a multilevel ANOVA. :func:`multilevel_anova` makes one.

    With several responses, every table gains an outer level for the response, and
    ``fit.response(name)`` is the result for one of them.

    Attributes
    ----------
    design : Design
    responses : Index
        The names of the responses.
    priors : dict
        The prior of the intercept, and of each SD.
    """

    design: Design
    responses: pd.Index
    priors: dict[str, Prior | StudentT]
    _layout: Layout
    _posterior: Posterior
    _classical: Floats

    def response(self, name: Hashable) -> Self:
        """Return the result for one response."""
        names = self.responses.tolist()
        if name not in names:
            raise InputError(f"There is no response {name!r}. {suggestion(name, names)}")
        if names.count(name) > 1:
            raise InputError(f"Several responses are called {name!r}. Rename them, and fit again.")
        rows = slice(names.index(name), names.index(name) + 1)
        return replace(
            self,
            responses=self.responses[rows],
            _posterior=self._posterior.take(rows),
            _classical=self._classical[rows],
        )

    def _each(self, table: Callable[[int], pd.DataFrame], axis: Any = 0) -> pd.DataFrame:
        """Build a table for each response, and join them if there are several."""
        tables = [table(position) for position in range(len(self.responses))]
        if len(tables) == 1:
            return tables[0]
        names = pd.Index(self.responses.to_flat_index(), name="response", tupleize_cols=False)
        return pd.concat(tables, axis=axis, keys=names)

    @property
    def _rows(self) -> pd.Index:
        return pd.Index([*self.design.terms, RESIDUALS], name="term")

    @property
    def summary(self) -> pd.DataFrame:
        """Medians and 95% intervals of each term's SDs; see :meth:`intervals`."""
        return self.intervals()

    def intervals(self, confidence: float = 0.95) -> pd.DataFrame:
        """Tabulate the medians and central intervals of each term's standard deviations.

        ``sigma`` is the SD of the population that the levels come from, and ``s`` that of the
        levels at hand. ``rhat`` and ``ess`` are the worse of the two SDs' values.
        """
        layout, posterior = self._layout, self._posterior
        df = [*(batch.df for batch in layout.batches[1:]), layout.residual_df]

        def table(i: int) -> pd.DataFrame:
            sigma = _interval(_pooled(posterior.sigma[i]), "sigma", confidence)
            s = _interval(_pooled(posterior.s[i]), "s", confidence)
            checks = {"rhat": posterior.rhat[i], "ess": posterior.ess[i], "df": df}
            return pd.DataFrame({**sigma, **s, **checks}, self._rows)

        return self._each(table)

    def _draws(self, chains: Floats, columns: pd.Index) -> pd.DataFrame:
        return self._each(lambda i: pd.DataFrame(_pooled(chains[i]), None, columns, copy=True), 1)

    @property
    def sigma(self) -> pd.DataFrame:
        """Draws x terms: the superpopulation SDs, chain after chain."""
        return self._draws(self._posterior.sigma, self._rows)

    @property
    def s(self) -> pd.DataFrame:
        """Draws x terms: the finite-population SDs, chain after chain."""
        return self._draws(self._posterior.s, self._rows)

    @property
    def cell_means(self) -> pd.DataFrame:
        """Draws x cells: the means of the fixed factors' combinations; see :meth:`means`."""
        return self.means()

    def _mean_map(self, factors: Names | None) -> tuple[Floats, pd.Index]:
        design = self.design
        terms = design.terms.values()
        all_factors = [name for term in terms for name in term.factors]
        if factors is None:
            chosen = [
                name for term in terms if not term.random for name in term.factors
            ] or all_factors
        else:
            chosen = [
                factor
                for name in as_names(factors)
                for factor in (design.term(name).factors if ":" in name else [name])
            ]
            chosen = [design.factor(name).name for name in chosen]
        for name in chosen:
            if name not in all_factors:
                raise InputError(
                    f"{name!r} is no factor of the formula. {suggestion(name, all_factors)}"
                )
        return mean_map(design, self._layout.batches, list(dict.fromkeys(chosen)))

    def means(self, factors: Names | None = None) -> pd.DataFrame:
        """Return draws x cells: the means of the observed combinations of some factors.

        Other fixed factors are averaged over with equal weights, other random terms are at their
        population mean of zero, and covariates are at their means.

        Parameters
        ----------
        factors : str or sequence of str, optional
            The default is the fixed factors, or all factors if none is fixed.
        """
        weights, cells = self._mean_map(factors)
        return self._draws(self._posterior.effects @ weights.T, cells)

    def probability(
        self,
        factors: Names | None = None,
        *,
        below: float = np.inf,
        above: float = -np.inf,
    ) -> pd.Series:
        """Return the probability that each of the :meth:`means` is below or above a value.

        With both `below` and `above`, it is the probability of lying between them.
        """
        if not above < below or (np.isinf(above) and np.isinf(below)):
            raise InputError("Give a limit as below= or above=, or both with above < below.")
        means = self.means(factors)
        return ((means < below) & (means > above)).mean().rename("probability")

    def contrasts(
        self,
        factors: Names | None = None,
        weights: Mapping[Any, float] | None = None,
        *,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """Compare :meth:`means`: each pair (``level_1`` minus ``level_2``), or one weighted sum.

        Parameters
        ----------
        factors : str or sequence of str, optional
        weights : mapping, optional
            A weight for some levels, or for tuples of levels: ``{"a": 1, "b": -0.5, "c": -0.5}``.
        confidence : float

        Returns
        -------
        DataFrame
            The median ``estimate``, ``estimate_low``, ``estimate_high`` and
            ``probability_positive``.
        """
        to_means, cells = self._mean_map(factors)
        vector = None if weights is None else _contrast_weights(weights, cells)

        def table(i: int) -> pd.DataFrame:
            means = to_means @ _pooled(self._posterior.effects[i]).T
            if vector is not None:
                return _contrast_table(means.T @ vector, confidence)
            return _pair_table(means, cells.to_flat_index(), confidence)

        return self._each(table)

    def _batch(self, term: str) -> Batch:
        return self._layout.batches[1 + list(self.design.terms).index(self.design.term(term).name)]

    def effects(self, term: str, *, confidence: float = 0.95) -> pd.DataFrame:
        """Tabulate a term's effects, adjusted for its margins, with the least-squares ones.

        Returns
        -------
        DataFrame
            For each level, the median ``estimate``, ``estimate_low``, ``estimate_high`` and
            ``classical``, which is missing if least squares cannot tell the term from others.
        """
        batch = self._batch(term)

        def table(i: int) -> pd.DataFrame:
            draws = _pooled(self._posterior.effects[i, ..., batch.place])
            cleared = _interval(batch.cleared(draws), "estimate", confidence)
            classical = {"classical": self._classical[i, batch.place]}
            return pd.DataFrame(cleared | classical, batch.labels.copy())

        return self._each(table)

    def to_arviz(self) -> Any:
        """Export the draws to ArviZ, which the extra ``arviz`` brings.

        The posterior holds ``sigma``, ``s``, ``cell_means``, ``Intercept`` and, for each term,
        its unconstrained ``effects[term]``. The result is ArviZ's own container: a ``DataTree``
        from version 1, and an ``InferenceData`` before.
        """
        arviz = require("arviz", package="arviz", extra="arviz")
        posterior, (weights, cells) = self._posterior, self._mean_map(None)
        arrays = {
            "sigma": (posterior.sigma, "term", self._rows),
            "s": (posterior.s, "term", self._rows),
            "cell_means": (posterior.effects @ weights.T, "cell", cells),
        }
        for batch in self._layout.batches[1:]:
            name, effects = batch.term.name, posterior.effects[..., batch.place]
            arrays[f"effects[{name}]"] = (effects, f"level[{name}]", batch.labels)
        draws = {name: values for name, (values, _, _) in arrays.items()}
        draws[INTERCEPT] = posterior.effects[..., 0]
        outer = {"response": self.responses} if len(self.responses) > 1 else {}
        labels = outer | {axis: index for _, axis, index in arrays.values()}
        group = {
            name: (np.moveaxis(values, 0, 2) if outer else values[0]).copy()
            for name, values in draws.items()
        }
        axes = {
            "coords": {axis: list(map(_as_text, index)) for axis, index in labels.items()},
            "dims": {INTERCEPT: [*outer]} | {name: [*outer, x[1]] for name, x in arrays.items()},
        }
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=group, **axes)
        return arviz.from_dict({"posterior": group}, **axes)

    def _sections(self) -> Iterator[Section]:
        posterior = self._posterior
        _, n_chains, n_draws, _ = posterior.sigma.shape
        thinning = int(posterior.thinning.max())
        yield f"Multilevel ANOVA of {listing(self.responses)}: {self.design.formula}"
        yield self.design.reading
        yield (
            f"{counted(len(self.design), 'sample')}; {n_chains} chains of {n_draws:,} draws"
            + (f", up to {thinning} sweeps apart." if thinning > 1 else ".")
        )
        yield self.summary
        yield "Medians and 95% intervals of SDs. sigma: among new levels; s: among these levels."
        yield "The attribute priors has each term's prior."
        if not self._layout.residual_df:
            yield "Without replicates, only the priors tell the residuals from the finest term."
        if not posterior.mixed.all():
            yield "The chains have not mixed: do not rely on these estimates."
        yield from self.design.notes


def _as_text(label: Hashable) -> str:
    return ":".join(map(str, label)) if isinstance(label, tuple) else str(label)


def _projected(responses: Responses, layout: Layout, intercept: StudentT) -> Projections:
    """Refuse responses that leave the residual SD without a posterior."""
    responses.refuse_missing("Drop those samples: the design need not be balanced.")
    names = responses.variables
    if (constant := np.ptp(responses.values, axis=0) == 0).any():
        raise InputError(f"The responses {listing(names[constant])} do not vary. Drop them.")
    data = Projections.of(responses.values, layout, intercept.location)
    exact = data.residual_ss < OUTSIDE_SPAN * len(responses.samples)
    if layout.residual_df and exact.any():
        raise InputError(
            f"The model fits {listing(names[exact])} exactly, so there is no error to estimate. "
            "Remove copied rows; of an SCA, pass augmented_scores instead of scores."
        )
    return data


def _check_storage(n_responses: int, per_response: int) -> None:
    if (numbers := n_responses * per_response) > _MOST_STORED:
        raise InputError(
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

    See Also
    --------
    anova : Classical ANOVA of each variable.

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
    responses, parsed_design = read_tables(
        y, formula, design, random=random, fixed=fixed, covariates=covariates, **lenient
    )
    layout = Layout(parsed_design)
    _check_storage(len(responses.variables), n_chains * n_draws * len(layout.owner))
    intercept, sd_priors = read_priors(
        priors, parsed_design, parsed_design.df | {RESIDUALS: layout.residual_df}
    )
    data = _projected(responses, layout, intercept)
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
            f"The chains of {listing(responses.variables[poor])} have not mixed: R-hat reaches "
            f"{posterior.rhat.max():.3f} (limit {MOST_RHAT}) and ESS falls to "
            f"{posterior.ess.min():.0f} (limit {LEAST_ESS}). Raise n_draws or max_thinning.",
            RuntimeWarning,
            stacklevel=2,
        )
    classical = layout.least_squares(data.coordinates) * data.unit[:, None]
    every_prior: dict[str, Prior | StudentT] = {INTERCEPT: intercept, **sd_priors}
    return MultilevelAnova(
        parsed_design, responses.variables, every_prior, layout, posterior, classical
    )
