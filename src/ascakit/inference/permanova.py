"""PERMANOVA: the analysis of variance of a distance matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ascakit._checks import listing
from ascakit._progress import ProgressOption
from ascakit._result import Section
from ascakit._types import Seed
from ascakit.design import Design
from ascakit.design.design import Coding, Names, SSType
from ascakit.factorize.decomposition import split_distances
from ascakit.factorize.partition import Partition
from ascakit.factorize.table import Squares
from ascakit.inference.permutation import PermutationTest
from ascakit.inference.resampling.choice import read_blocks
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.terms import FitUnderTest
from ascakit.preprocess.distances import read_distances_and_design


@dataclass(frozen=True, eq=False, repr=False)
class Permanova(PermutationTest):
    """Permutation tests of terms on distances. :func:`ascakit.permanova` makes one.

    It has the attributes of :class:`PermutationTest`, and these.

    Attributes
    ----------
    decomposition : Partition
        The samples, in the form that tests work on.
    """

    decomposition: Partition

    @property
    def distances(self) -> str:
        """Which distances were analysed."""
        return self._data

    def _sections(self) -> Iterator[Section]:
        _, *sections = super()._sections()
        yield f"PERMANOVA: {self.design.formula}"
        yield from sections
        if negative := [name for name, ss in self._squares.ss.items() if ss < 0]:
            yield (
                f"The sum of squares of {listing(negative)} is negative, as distances that are not "
                "Euclidean allow. Their square roots are often Euclidean."
            )


def permanova(
    responses: Any,
    formula: str | Design,
    design: Any = None,
    metric: Any = "euclidean",
    *,
    random: Names = (),
    fixed: Names = (),
    covariates: Names = (),
    ss_type: SSType = 3,
    coding: Coding = "sum",
    reference: Any = None,
    preprocess: Any = (),
    method: str = "auto",
    n_permutations: int = 9999,
    terms: str | Sequence[str] | None = None,
    statistic: str = "f",
    blocks: Any = None,
    rng: Seed = None,
    progress: ProgressOption = "auto",
    batch: int | None = None,
) -> Permanova:
    """Split the distances between samples by the terms of a design, and test each (PERMANOVA).

    With Euclidean distances this is :func:`asca` followed by :func:`permutation_test`.

    Parameters
    ----------
    responses : table or distance matrix
        Samples x variables. With ``metric="precomputed"``, distances: square, one triangle padded
        with zeros or NaN, or condensed as by SciPy's ``pdist``. A scikit-bio ``DistanceMatrix``
        needs no `metric`. Labelled distances are matched to a labelled design by id. The limit is
        20,000 samples, except for the Euclidean distances of a table.
    formula, design, random, fixed, covariates, ss_type, coding, reference
        As in :func:`asca`.
    metric : str or callable
        A metric of ``scipy.spatial.distance.pdist``, or ``"precomputed"``. The metrics for boolean
        data, such as ``"jaccard"``, take any amount above zero as present.
    preprocess : str, step or list of them
        Steps of :func:`asca` that come before the distances. ``"clr"`` gives Aitchison's distance,
        and ``["sum", "sqrt"]`` Hellinger's.
    method, n_permutations, terms, statistic, blocks, rng, progress, batch
        As in :func:`permutation_test`.

    Returns
    -------
    Permanova
        Its ``table`` is a permutation test's, and :func:`pairwise` takes it.

    See Also
    --------
    dispersion : whether the groups differ in multivariate dispersion.
    anosim : a test on the ranks of the distances.
    pcoa : a picture of the distances.

    Notes
    -----
    The negative eigenvalues of distances that are not Euclidean are kept, so the sums of squares
    are those of McArdle and Anderson, and may be negative.

    References
    ----------
    Anderson (2001), Austral Ecol. 26:32. McArdle & Anderson (2001), Ecology 82:290.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse("lipids")
    >>> test = ak.permanova(data.responses, "genotype * diet", data.design, "braycurtis", rng=0)
    >>> test.p_values["diet"]
    0.0001
    """
    roles = {"random": random, "fixed": fixed, "covariates": covariates}
    codings = {"ss_type": ss_type, "coding": coding, "reference": reference}
    distances, parsed_design = read_distances_and_design(
        responses, formula, design, metric, preprocess, **roles, **codings
    )
    fit = FitUnderTest(parsed_design, split_distances(distances, parsed_design.space))
    description, notes = distances.description, distances.notes
    del distances  # the test needs the memory
    resampling = Resampling.of(n_permutations, rng, progress, batch)
    outcomes = fit.run(fit.plan(method, terms, blocks), resampling, statistic)
    squares, strata = Squares.of(parsed_design, fit.data), read_blocks(parsed_design, blocks)
    return Permanova(
        parsed_design, resampling.seed, squares, outcomes, description, notes, strata, fit.data
    )
