"""ANOSIM: whether distances within groups rank below those between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascakit._interrupts import interruptibly
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Floats, Ints, Seed
from ascakit.inference.resampling.compression import CellBasis, Gram
from ascakit.inference.resampling.draws import Permutations
from ascakit.inference.resampling.engine import NullDistribution, ResampledStatistic, Resampling
from ascakit.inference.resampling.terms import plan_tests
from ascakit.preprocess.distances import read_distances_and_groups


@dataclass(frozen=True, eq=False, repr=False)
class Anosim(Result):
    """An analysis of similarities. :func:`anosim` makes one.

    Attributes
    ----------
    statistic : float
        Clarke's R: 1 if every distance within a group is below every one between, 0 by chance.
    p_value : float
    null_distribution : ndarray
        R in every draw.
    exact : bool
        Whether every arrangement was drawn.
    factor : str
    scheme : str
        What was permuted.
    seed : int
        Passing it as ``rng`` repeats the test.
    """

    statistic: float
    p_value: float
    null_distribution: Floats
    exact: bool
    factor: str
    scheme: str
    seed: int
    _data: str
    _reading: str

    @property
    def n_permutations(self) -> int:
        """The number of draws."""
        return len(self.null_distribution)

    def _sections(self) -> Iterator[Section]:
        count = f"{self.n_permutations:,}"
        yield f"ANOSIM: {self.factor}"
        yield self._reading
        yield self._data
        floor = NullDistribution(self.statistic, self.null_distribution, self.exact).floor_remark()
        yield f"R = {self.statistic:z.3f}, p = {self.p_value:.4g}{floor}."
        yield f"{self.factor}: {self.scheme}; " + (
            f"all {count} arrangements." if self.exact else f"{count} draws."
        )
        yield "R also responds to unequal dispersion. To compare locations alone, use permanova."
        yield f"Repeat with rng={self.seed}."


def _centred_ranks(distances: Floats) -> Floats:
    """Rank the distances about zero. Those that differ by rounding alone share their mean rank."""
    order = interruptibly(distances.argsort, 100 * len(distances))
    ranks = distances[order]
    starts = np.r_[True, ranks[:-1] < (1 - SAME_VALUE) * ranks[1:]]
    # A tie's mean rank is that of its first and last place. One array serves each step in turn.
    ranks[:] = np.arange(len(ranks))
    first = np.where(starts, ranks, 0)
    np.maximum.accumulate(first, out=first)
    ranks[:-1][~starts[1:]] = len(ranks)
    np.minimum.accumulate(ranks[::-1], out=ranks[::-1])
    first += ranks
    first -= len(ranks) - 1
    ranks[order] = first
    ranks /= 2
    return ranks


def anosim(
    responses: Any,
    factor: str,
    design: Any = None,
    metric: Any = "euclidean",
    *,
    preprocess: Any = (),
    n_permutations: int = 9999,
    blocks: Any = None,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> Anosim:
    """Test whether samples of a group are closer to each other than to the rest (ANOSIM).

    R is the mean rank of the distances between groups less that within them, over half the number
    of distances. The null hypothesis is that samples are exchangeable, so unequal dispersion
    counts against it too.

    Parameters
    ----------
    responses, design, metric, preprocess
        As in :func:`permanova`.
    factor : str
        The column of the design that holds the groups.
    n_permutations, blocks, rng, progress
        As in :func:`permutation_test`.

    Returns
    -------
    Anosim

    See Also
    --------
    permanova : Compares locations, and takes a formula.
    dispersion : Compares dispersions.

    References
    ----------
    Clarke (1993), Aust. J. Ecol. 18:117.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse("lipids")
    >>> ak.anosim(data.responses, "diet", data.design, "braycurtis", rng=0).p_value
    0.0001
    """
    from scipy.spatial.distance import squareform

    distances, parsed_design = read_distances_and_groups(
        responses, factor, design, metric, preprocess
    )
    (scheme,) = plan_tests(parsed_design, "unconstrained", blocks=blocks)
    resampling = Resampling.of(n_permutations, rng, progress)
    draws = Permutations(scheme.arrangements, resampling.n_permutations, resampling.seed)
    sizes, n_samples = parsed_design.space.counts, len(parsed_design)
    groups = CellBasis(np.eye(len(sizes)), parsed_design.space.cell)
    ranks = Gram(squareform(_centred_ranks(distances.condensed())))
    within, between = sizes @ (sizes - 1) / 2, sizes @ (n_samples - sizes) / 2

    def clarke(permutations: Ints) -> Floats:
        sums = ranks.scatter(groups, permutations).trace(axis1=1, axis2=2)
        return np.asarray(sums / -(within * between))

    observed = float(clarke(np.arange(n_samples)[None])[0]) + 0.0
    test = resampling.test(
        ResampledStatistic(observed, draws, clarke, np.asarray, (n_samples, groups.width))
    )
    about = f"{n_samples:,} samples in {len(sizes):,} groups; {distances.description}."
    return Anosim(
        observed,
        test.p_value,
        test.null,
        draws.exact,
        factor,
        str(scheme),
        resampling.seed,
        " ".join([about, *distances.notes]),
        _reading=parsed_design.reading,
    )
