"""Whether groups differ in their dispersion, on any distance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._groups import constant_within, first_rows, group_means
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Floats, Ints, Seed
from ascakit.design import Design
from ascakit.design.formula import has_random_part, parse, quoted, spelling
from ascakit.design.summary import sample_labels
from ascakit.design.variables import Variable
from ascakit.factorize.decomposition import InMemory, split_distances
from ascakit.factorize.partition import Partition
from ascakit.factorize.table import Squares
from ascakit.inference.permutation import PermutationTest
from ascakit.inference.resampling.choice import read_blocks
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.terms import FitUnderTest
from ascakit.inference.summaries import outcome_notes
from ascakit.preprocess.distances import (
    Distances,
    read_distances_and_design,
    read_distances_and_groups,
)

_LEAST_SIZE = 3
_LARGEST_VARIANCE = 1e100


@dataclass(frozen=True, eq=False, repr=False)
class Dispersion(Result):
    """The dispersion of groups about their centroids. :func:`dispersion` makes one.

    Attributes
    ----------
    distances : Series
        Each sample's distance from the centroid of its group.
    groups : DataFrame
        For each group: ``n``, the ``mean_distance``, and the ``variance``, which is the sum of the
        squared distances over n - 1. With subjects there is also ``n_subjects``, and the variance
        is the unbiased one in which each subject counts equally.
    test : PermutationTest
        The test that the variances are equal.
    factor : str
    labels : Series
        Each sample's group.
    """

    distances: pd.Series
    groups: pd.DataFrame
    test: PermutationTest
    factor: str
    labels: pd.Series

    @property
    def table(self) -> pd.DataFrame:
        """The test's table."""
        return self.test.table

    @property
    def p_value(self) -> float:
        """The p-value for equal variances."""
        return next(iter(self.test.p_values.values()))

    def _sections(self) -> Iterator[Section]:
        test = self.test
        yield f"Dispersion: {self.factor}"
        yield f"{len(test.design):,} samples; {test._data}."
        yield test.design.reading
        yield from [*test._notes, *test.design.notes]
        yield self.groups
        yield f"Test that the groups have equal variances: p = {self.p_value:.4g}."
        yield from outcome_notes(test._outcomes)
        yield f"Repeat with rng={test.seed}."


def _obrien(squares: Floats, group: Ints) -> Floats:
    """Return O'Brien's transform, nearly uncorrelated values whose group means are variances.

    For squared distances d² in a group of n, it is
    ``((n - 1.5) n d² - sum(d²) / 2) / ((n - 1) (n - 2))``.
    """
    n, sums = np.bincount(group)[group], np.bincount(group, squares)[group]
    return np.asarray(((n - 1.5) * n * squares - 0.5 * sums) / ((n - 1) * (n - 2)))


def _squares(partition: Partition) -> Floats:
    return partition.residual_squares * bool(partition.residual_ss)


def _check_sizes(groups: Variable, noun: str) -> None:
    if len(small := np.flatnonzero(np.bincount(groups.codes) < _LEAST_SIZE)):
        raise InputError(
            f"A test of dispersion needs {_LEAST_SIZE} {noun} in each group: two are always "
            "equally far from their centroid. Drop or merge "
            f"{listing(groups.levels[i] for i in small)}."
        )


def _read_with_subjects(
    responses: Any, formula: str, design: Any, metric: Any, preprocess: Any
) -> tuple[Distances, Design, str]:
    """Read ``group + (1|subject)``. Also return the name of the groups."""
    parsed = parse(formula)
    fixed = [term for term in parsed.terms if frozenset(term) not in parsed.barred]
    if len(parsed.terms) != 2 or [len(term) for term in fixed] != [1]:
        raise InputError(
            f"dispersion takes one factor and its subjects, as in 'group + (1|subject)', not "
            f"{formula!r}. Test one factor at a time."
        )
    name = spelling(fixed[0][0])
    options: dict[str, Any] = {"fixed": [name], "ss_type": 2}
    distances, parsed_design = read_distances_and_design(
        responses, formula, design, metric, preprocess, **options
    )
    if parsed_design.df[name] < len(parsed_design.variables[name].levels) - 1:
        raise InputError(
            f"Some levels of {name!r} share subjects and others do not, so no one test compares "
            "them all. If it joins several factors, test one at a time."
        )
    return distances, parsed_design, name


@dataclass(frozen=True)
class _Replicates:
    """The rows that are tested: the samples, or each subject in each of its groups."""

    design: Design
    groups: Variable
    variances: Floats
    """Their mean in a group is its unbiased variance."""
    blocks: Any


def _by_subject(parsed_design: Design, name: str, partition: Partition, blocks: Any) -> _Replicates:
    """Split a subject's squared distances into those of its centroid, and those about it."""
    cell = parsed_design.space.cell
    rows = first_rows(cell)
    groups = parsed_design.variables[name].take(rows)
    _check_sizes(groups, "subjects")
    (subjects,) = (term for term in parsed_design.terms.values() if term.random)
    subject = parsed_design.levels(subjects.factors)[rows]
    design = plain = _grouped(groups)
    if subject.max() + 1 < len(rows):
        design = parsed_design.take(rows)
    centroids = partial(group_means, groups=cell)
    within = _squares(partition.of_residuals(lambda E: E - centroids(E)[cell], partition.space))
    between = _obrien(_squares(partition.of_residuals(centroids, plain.space)), groups.codes)
    strata = read_blocks(parsed_design, blocks).codes
    if not constant_within(strata, cell):
        raise InputError("blocks= would cut a subject's samples of one group apart. Leave it out.")
    variances = between + np.bincount(cell, within) / np.bincount(cell)
    return _Replicates(design, groups, variances, None if blocks is None else strata[rows])


def _grouped(groups: Variable) -> Design:
    return Design(quoted(groups.name), {groups.name: sample_labels(groups)})


def _group_table(groups: Variable, lengths: Floats, tested: _Replicates) -> pd.DataFrame:
    sizes, replicates = np.bincount(groups.codes), np.bincount(tested.groups.codes)
    columns = {
        "n": sizes,
        **({} if tested.groups is groups else {"n_subjects": replicates}),
        "mean_distance": np.bincount(groups.codes, lengths) / sizes,
        "variance": np.bincount(tested.groups.codes, tested.variances) / replicates,
    }
    levels = sample_labels(groups).unique().sort_values()
    return pd.DataFrame(columns, pd.CategoricalIndex(levels, name=groups.name))


def dispersion(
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
) -> Dispersion:
    """Test whether groups differ in dispersion, wherever their centroids lie.

    Parameters
    ----------
    responses, design, metric, preprocess
        As in :func:`permanova`.
    factor : str
        The column of the design that holds the groups. Each needs three samples. For repeated
        measures write ``"group + (1|subject)"``. Each group then needs three subjects, and a
        subject may be in one group or in several.
    n_permutations, blocks, rng, progress
        As in :func:`permutation_test`.

    Returns
    -------
    Dispersion

    See Also
    --------
    permanova : Compares the centroids.
    ascakit.viz.dispersion : Draws the distances.

    Notes
    -----
    The distances to the centroids are those of PERMDISP, with zero where a square is negative.
    They are too short in small groups, so with many variables and unequal groups their ANOVA
    rejects far too often. O'Brien's transform of their squares is tested instead, whose mean in a
    group of any size is that group's unbiased variance.

    With subjects, the transform is of the subjects' centroids, to which each subject's mean squared
    distance from its own centroid is added. That gives one value for a subject in a group.

    References
    ----------
    Anderson (2006), Biometrics 62:245. O'Brien (1979), J. Am. Stat. Assoc. 74:877.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse("lipids")
    >>> result = ak.dispersion(data.responses, "diet", data.design, "braycurtis", rng=0)
    >>> result.groups["n"].tolist()
    [8, 8, 8, 8, 8]
    """
    notes = ["O'Brien's transform of the squared distances to the centroids was tested."]
    if isinstance(factor, str) and has_random_part(factor):
        distances, parsed_design, name = _read_with_subjects(
            responses, factor, design, metric, preprocess
        )
        groups = parsed_design.variables[name]
        partition = split_distances(distances, _grouped(groups).space)
        tested = _by_subject(parsed_design, name, partition, blocks)
        notes.append("The samples of one subject in one group count as a single sample.")
    else:
        distances, parsed_design = read_distances_and_groups(
            responses, factor, design, metric, preprocess
        )
        (groups,) = parsed_design.variables.values()
        _check_sizes(groups, "samples")
        partition = split_distances(distances, parsed_design.space)
        tested = _Replicates(
            parsed_design, groups, _obrien(_squares(partition), groups.codes), blocks
        )
    values, resampling = tested.variances, Resampling.of(n_permutations, rng, progress)
    # Groups with the same pattern of distances must tie, whatever rounding did to them.
    if np.ptp(values) <= SAME_VALUE * np.abs(values).max():
        raise InputError("Every sample is equally far from its centroid, so nothing can be tested.")
    if not 1 / _LARGEST_VARIANCE < (unit := np.abs(values).max()) < _LARGEST_VARIANCE:
        values = values / unit
        notes.append(f"It was divided by {unit:.6g}, so that its squares can be stored.")
    parsed_design = tested.design
    data = InMemory.of((values - values.mean())[:, None], parsed_design.space)
    fit = FitUnderTest(parsed_design, data)
    outcomes = fit.run(fit.plan("auto", quoted(groups.name), tested.blocks), resampling)
    test = PermutationTest(
        parsed_design,
        resampling.seed,
        Squares.of(parsed_design, data),
        outcomes,
        distances.description,
        [*notes, *distances.notes],
        read_blocks(parsed_design, tested.blocks),
    )
    lengths = np.sqrt(np.maximum(_squares(partition), 0))
    by_sample = pd.Series(lengths, distances.samples, name="distance")
    labels = pd.Series(sample_labels(groups), distances.samples, name=groups.name)
    return Dispersion(by_sample, _group_table(groups, lengths, tested), test, factor, labels)
