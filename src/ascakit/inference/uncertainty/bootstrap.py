"""Bootstrap intervals for the loadings of an effect, with its cross-validated scores."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeAlias

import numpy as np

from ascakit._checks import InputError, check_count, check_share, counted
from ascakit._progress import ProgressOption
from ascakit._repetitions import repeated
from ascakit._result import Section
from ascakit._structured import dense
from ascakit._types import Floats, Ints, Seed
from ascakit.factorize.components import Components
from ascakit.factorize.effect_model import EffectModel
from ascakit.inference.resampling.draws import fixed_seed
from ascakit.inference.uncertainty.fold_failure import unreplicated
from ascakit.inference.uncertainty.intervals import LEAST_COSINE, Intervals, Moments, stretched
from ascakit.inference.uncertainty.refitting import Refits, fixed_terms
from ascakit.inference.uncertainty.sampling_units import SamplingUnits
from ascakit.inference.uncertainty.score_intervals import ScoreIntervals

# Aligned loadings, or why a draw has none.
_Outcome: TypeAlias = Floats | str

_LEAST_RESAMPLES = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bootstrap(Intervals):
    """The components of an effect, with bootstrap intervals. :func:`bootstrap` makes one.

    It has the attributes of :class:`Intervals`, and these.

    Attributes
    ----------
    n_resamples, n_discarded : int
        The draws that were made, and those among them that could not be fitted.
    seed : int
        Passing it as ``rng`` repeats the draws.
    """

    n_resamples: int
    n_discarded: int
    seed: int

    def _sections(self) -> Iterator[Section]:
        yield from Components._sections(self)
        yield (
            f"Pointwise {100 * self.confidence:g}% intervals of the loadings from "
            f"{counted(self.n_resamples, 'bootstrap draw')} of {self.scheme}; "
            f"{self.n_discarded:,} discarded."
        )
        yield self._scores_note()
        if 1 < self.n_components == len(self.loadings):
            yield (
                "With as many components as variables, every draw can be rotated to match the "
                "loadings exactly. For intervals that mean something, lower n_components."
            )
        clear = (self.loadings_low > 0) | (self.loadings_high < 0)
        yield clear.sum().to_frame("loadings clear of zero").T


def bootstrap(
    model: EffectModel,
    term: str,
    n_components: int | None = None,
    *,
    n_resamples: int = 250,
    confidence: float = 0.95,
    rng: Seed = None,
    executor: Executor | None = None,
    progress: ProgressOption = "auto",
) -> Bootstrap:
    """Give intervals for the loadings and level scores of an effect.

    Samples are drawn within the cells of the fixed factors. Where the model has subjects or
    blocks, these are drawn whole, within their groups. Each draw repeats the preprocessing, the
    fit and the component analysis, and is matched to the model's loadings by Procrustes rotation.

    Scores on loadings that were fitted to the same samples lie too far from zero, in every draw as
    in the data. So the scores and their intervals come from up to 20 folds of left-out units, and
    do not depend on the draws.

    Parameters
    ----------
    model : EffectModel
    term : str
        A fixed term, or a sum of them.
    n_components : int, optional
        The default is that of ``model.sca(term)``.
    n_resamples : int, default 250
        The number of draws. The loadings' intervals have a Monte Carlo error of
        1 / sqrt(2 n_resamples) of their width.
    confidence : float, default 0.95
        For each interval apart.
    rng : int or numpy.random.Generator, optional
        The seed. Each draw derives its own from it.
    executor : concurrent.futures.Executor, optional
        Runs the draws in parallel, with the same result for any number of workers.
    progress : bool or "auto", default "auto"
        Whether to show a progress bar.

    Returns
    -------
    Bootstrap

    See Also
    --------
    jackknife : The same intervals, with no random draws.
    cross_validated_scores : Each sample's score, and ellipses around the levels.

    Notes
    -----
    Percentiles of the draws are too narrow in small cells, and repeat the bias of the estimate.
    So a loading's interval is the estimate plus or minus Student's t times the bootstrap standard
    error, whose variance is raised by n / (n - 1) for cells of n units. Noise in many variables
    also shrinks unit-length loadings. The draws show by how much, and each interval is extended to
    the values that undo it.

    A score's interval covers the level's true effect on the folds' loadings. Its variance is the
    cluster-robust one of Bell and McCaffrey, plus the covariance of folds that train on each other.
    Units are dealt to the folds in the order of the rows.

    Rotating the draws holds the axes fixed within the components' span, so the loadings' intervals
    do not say how well two components are told apart. With as many components as variables the
    loadings cannot vary at all. Test the term first: noise has components too.

    References
    ----------
    Bell and McCaffrey (2002). Bias reduction in standard errors for linear regression with
    multi-stage samples. Survey Methodology 28, 169-181.

    Timmerman, Kiers and Smilde (2007). Estimating confidence intervals for principal component
    loadings. British Journal of Mathematical and Statistical Psychology 60, 295-314.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> result = ak.bootstrap(model, "diet", rng=0)
    >>> result.loadings_low.shape
    (141, 4)
    """
    terms, design = fixed_terms("bootstrap", model, term), model.design
    n_resamples = check_count("n_resamples", n_resamples, _LEAST_RESAMPLES)
    confidence, seed = check_share("confidence", confidence), fixed_seed(rng)
    components, units = model.sca(term, n_components), SamplingUnits.of(design, terms)
    units.check_replicated()
    refits = Refits.of(model, components)
    draws = partial(_draw, refits, units, seed)
    outcomes = repeated(draws, range(n_resamples), "Bootstrap draws", progress, executor)
    loadings = _gathered(outcomes, refits, units)

    effect = design.effect_map(terms)
    small_cells = _SmallCells.of(
        dense(design.space.row_basis @ effect.estimator.T), units, confidence
    )
    effect_basis, cell = design.space.basis @ effect.span, design.space.cell
    inflation, critical = small_cells.factors(components.scores.to_numpy().T @ effect_basis[cell])
    # A draw is to the estimate as the estimate is to the truth, once tan² of its angle is inflated.
    drawn_cosine = np.clip((loadings.mean * loadings.origin).sum(axis=0), LEAST_COSINE, 1)
    cosine = np.sqrt(np.maximum(1 - inflation * (1 / drawn_cosine**2 - 1), LEAST_COSINE**2))
    return Bootstrap.around(
        components,
        stretched(loadings.origin, critical / drawn_cosine * loadings.sd, 1 / cosine),
        ScoreIntervals.of(model, components, confidence, progress, executor),
        confidence=confidence,
        n_resamples=n_resamples,
        n_discarded=n_resamples - loadings.count,
        scheme=str(units),
        seed=seed,
    )


def _draw(refits: Refits, units: SamplingUnits, seed: int, number: int) -> _Outcome:
    """Make a draw from its number alone, so that draws can run in any order or place."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
    try:
        return refits.aligned(*units.resample(rng))
    except ValueError as error:
        return str(error)


def _gathered(outcomes: Iterable[_Outcome], refits: Refits, units: SamplingUnits) -> Moments:
    loadings, reasons = Moments(refits.loadings), []
    for outcome in outcomes:
        if isinstance(outcome, str):
            reasons.append(outcome)
        else:
            loadings.add(outcome)
    if len(reasons) > loadings.count:
        cure = unreplicated(refits.model.design, refits.term) or (
            f"Simplify the formula, or ask for fewer components. {reasons[-1]}"
        )
        raise InputError(
            f"Only {loadings.count:,} of {loadings.count + len(reasons):,} draws of {units} could "
            f"be fitted, too few to stand for the rest. {cure}"
        )
    return loadings


@dataclass(frozen=True, eq=False)
class _SmallCells:
    """Corrects the bootstrap variance, which in a stratum of n is (n - 1) / n of the true one.

    `covariances` holds what each stratum's errors add to the covariance of an effect's core.
    """

    covariances: list[Floats]
    sizes: Ints
    confidence: float

    @classmethod
    def of(cls, influence: Floats, units: SamplingUnits, confidence: float) -> Self:
        """Build it from `influence`, each sample's weights in the core."""
        stratum = units.stratum[units.of_sample]
        by_stratum = (influence[stratum == number] for number in range(len(units.sizes)))
        return cls([weights.T @ weights for weights in by_stratum], units.sizes, confidence)

    def factors(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the factor c on the bootstrap variance of ``weights @ core``, and ``t sqrt(c)``.

        For the strata's shares v of the variance, ``c = sum(v) / sum(v (n - 1) / n)``, and t has
        Satterthwaite's df. So a stratum with a single unit borrows the variance of the rest.
        """
        from scipy.special import stdtrit

        shares = np.column_stack([(weights @ c * weights).sum(axis=1) for c in self.covariances])
        # An effect that is zero by its coding has no shares, and any width will do.
        largest, sizes = shares.max(axis=1, keepdims=True), self.sizes
        shares = shares / np.where(largest > 0, largest, 1) + 1e-12
        biased = shares * (sizes - 1) / sizes
        inflation = shares.sum(axis=-1) / biased.sum(axis=-1)
        df = biased.sum(axis=-1) ** 2 / (biased**2 / np.maximum(sizes - 1, 1)).sum(axis=-1)
        return inflation, np.sqrt(inflation) * stdtrit(df, (1 + self.confidence) / 2)
