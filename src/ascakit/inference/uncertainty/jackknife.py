"""Jackknife intervals for the loadings of an effect, with its cross-validated scores."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from ascakit._checks import InputError, check_count, check_share, counted, listing
from ascakit._progress import ProgressOption
from ascakit._repetitions import repeated
from ascakit._result import Section
from ascakit._types import Floats, Ints
from ascakit.factorize.components import Components
from ascakit.factorize.effect_model import EffectModel
from ascakit.inference.uncertainty.fold_failure import unreplicated
from ascakit.inference.uncertainty.intervals import LEAST_COSINE, Intervals, Moments, stretched
from ascakit.inference.uncertainty.refitting import Refits, fixed_terms
from ascakit.inference.uncertainty.sampling_units import SamplingUnits
from ascakit.inference.uncertainty.score_intervals import ScoreIntervals


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Jackknife(Intervals):
    """The components of an effect, with jackknife intervals. :func:`jackknife` makes one.

    It has the attributes of :class:`Intervals`, and this.

    Attributes
    ----------
    n_refits : int
        One for each unit, or group of units, that was left out.
    """

    n_refits: int

    def _sections(self) -> Iterator[Section]:
        yield from Components._sections(self)
        yield (
            f"Pointwise {100 * self.confidence:g}% jackknife intervals of the loadings from "
            f"{counted(self.n_refits, 'refit')} that leave out {self.scheme}."
        )
        yield self._scores_note()


def _deletion_groups(units: SamplingUnits, most: int) -> tuple[Ints, Ints]:
    """Deal each stratum's units into groups. Return each sample's, and each stratum's count."""
    units.check_replicated()
    if units.sizes.min() < 2:
        raise InputError(
            f"The jackknife leaves out {units}, so it needs two or more in each cell. Use "
            "bootstrap(model, term)."
        )
    counts, stratum = np.minimum(units.sizes, most), units.stratum
    group = (counts.cumsum() - counts)[stratum] + units.place % counts[stratum]
    return group[units.of_sample], counts


def _refit_without(refits: Refits, group: Ints, number: int) -> Floats:
    """Return the aligned loadings."""
    try:
        return refits.aligned(np.flatnonzero(group != number))
    except ValueError as error:
        absent = listing(refits.model.responses.samples[group == number])
        cure = unreplicated(refits.model.design, refits.term) or f"The refit said: {error}"
        raise InputError(f"The model does not fit without the samples {absent}. {cure}") from error


def jackknife(
    model: EffectModel,
    term: str,
    n_components: int | None = None,
    *,
    folds: int = 30,
    confidence: float = 0.95,
    executor: Executor | None = None,
    progress: ProgressOption = "auto",
) -> Jackknife:
    """Give intervals for loadings and level scores by leaving out subjects, with no randomness.

    The units are those of :func:`bootstrap`. Each refit repeats the preprocessing, and is matched
    to the model's loadings by Procrustes rotation. The scores and their intervals are
    cross-validated, and the same as those of :func:`bootstrap`.

    Parameters
    ----------
    model : EffectModel
    term : str
        A fixed term, or a sum of them.
    n_components : int, optional
        The default is that of ``model.sca(term)``.
    folds : int, default 30
        The most refits for each group. Units are left out one at a time, unless a group has more;
        they are then dealt into this many parts, in the order of the rows.
    confidence : float, default 0.95
        For each interval apart.
    executor : concurrent.futures.Executor, optional
        Runs the refits in parallel, with the same result for any number of workers.
    progress : bool or "auto", default "auto"
        Whether to show a progress bar.

    Returns
    -------
    Jackknife

    See Also
    --------
    bootstrap : The same intervals from random draws, also where a cell has one unit.
    cross_validated_scores : Each sample's score, and ellipses around the levels.

    Notes
    -----
    Percentiles of the refits would be far too narrow, since they share most of their data. A
    loading's interval is the estimate plus or minus Student's t times the stratified jackknife's
    standard error, with Satterthwaite's df. A stratum of n refits adds (n - 1) / n times their sum
    of squared deviations to the variance. The interval is extended for the shrinking of loadings
    by noise, as in :func:`bootstrap`.

    References
    ----------
    Wolter (2007). Introduction to Variance Estimation, 2nd edition, chapter 4. Springer.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.jackknife(model, "diet", 2).n_refits
    40
    """
    from scipy.special import stdtrit

    terms, design = fixed_terms("jackknife", model, term), model.design
    confidence, units = check_share("confidence", confidence), SamplingUnits.of(design, terms)
    group, counts = _deletion_groups(units, check_count("folds", folds, 2))
    components, n_refits = model.sca(term, n_components), int(counts.sum())
    estimate = components.loadings.to_numpy()
    variance, squares = np.zeros_like(estimate), np.zeros_like(estimate)
    refit = partial(_refit_without, Refits.of(model, components), group)
    with closing(repeated(refit, range(n_refits), "Refits", progress, executor)) as refits:
        for count in counts:
            moments = Moments(estimate)
            for _ in range(count):
                moments.add(next(refits))
            of_stratum = ((count - 1) * moments.sd) ** 2 / count
            variance += of_stratum
            squares += of_stratum**2 / (count - 1)
    df = np.divide(variance**2, squares, out=np.ones_like(squares), where=squares > 0)
    # What noise adds to a unit-length loading vector is the squared sine of its angle to the truth.
    cosine = np.sqrt(np.maximum(1 - variance.sum(axis=0), LEAST_COSINE**2))
    margin = stdtrit(df, (1 + confidence) / 2) * np.sqrt(variance)
    return Jackknife.around(
        components,
        stretched(estimate, margin, 1 / cosine),
        ScoreIntervals.of(model, components, confidence, progress, executor),
        confidence=confidence,
        n_refits=n_refits,
        scheme=str(units),
    )
