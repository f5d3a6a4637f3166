"""The base classes of results that have scores and loadings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from ascakit._checks import counted, listing
from ascakit._result import Result, Section
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.factorize.svd import Axes
from ascakit.preprocess.variable_sets import read_sets

_SHOWN = 10


def component_names(count: int) -> pd.Index:
    """Return PC1, PC2, ..."""
    return pd.Index([f"PC{i + 1}" for i in range(count)])


@dataclass(frozen=True, eq=False)
class Origin:
    """Enough of a model to recognise it: its design, and some rows of its table's ``ss``."""

    design: Design
    ss: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Components(Result):
    """Scores and loadings of one part of a model.

    Attributes
    ----------
    method : str
        The name of the analysis.
    term : str
        The term, or the sum of terms, that it describes.
    scores : DataFrame
        Samples x components.
    loadings : DataFrame
        Variables x components. The largest entry of each column is positive.
    explained_variance_ratio : Series
        Each component's share of the sum of squares of `explained_of`.
    explained_of : str
        What those shares are shares of, such as ``"the diet effect"``.
    labels : DataFrame
        The term's variables for each sample: factors as categoricals in the order of their
        levels, covariates as numbers.
    origin : Origin or None
        What a test is checked against, before its p-values are shown with these components.
    """

    method: str
    term: str
    scores: pd.DataFrame
    loadings: pd.DataFrame
    explained_variance_ratio: pd.Series
    explained_of: str
    labels: pd.DataFrame
    origin: Origin | None = None
    _design: Design | None = None  # where there is no origin

    @property
    def n_components(self) -> int:
        """The number of components."""
        return len(self.explained_variance_ratio)

    @property
    def not_estimable(self) -> list[str]:
        """The levels whose scores are NaN, because of empty cells or confounding."""
        levels = self.labels[self.scores.isna().any(axis=1).to_numpy()].drop_duplicates()
        return [", ".join(map(str, level)) for level in levels.itertuples(index=False)]

    def set_shares(self, sets: Any) -> pd.DataFrame:
        """Return sets x components: each set's fraction of a component's squared loadings.

        `sets` maps names to variables, as in :func:`ascakit.set_test`. If they divide the variables
        among them, each column adds up to 1. A set without signal has about its share of the
        variables.
        """
        loadings = self.loadings
        members, squares = read_sets(sets, loadings.index), loadings.fillna(0).to_numpy() ** 2
        shares = [
            squares[own].sum(axis=0) * (1 if len(own) else np.nan) for own in members.values()
        ]
        return pd.DataFrame(shares / squares.sum(axis=0), pd.Index([*members]), loadings.columns)

    def _reading(self) -> list[str]:
        design = self.origin.design if self.origin else self._design
        return [] if design is None else [design.reading]

    def _sections(self) -> Iterator[Section]:
        percent = 100 * self.explained_variance_ratio
        yield f"{self.method} of {self.term}"
        yield from self._reading()
        # The components of distances have no loadings.
        variables = f", {counted(len(self.loadings), 'variable')}" if len(self.loadings) else ""
        first = f", in the first {_SHOWN} of {len(percent):,} components" * (len(percent) > _SHOWN)
        yield (
            f"{counted(len(self.scores), 'sample')}{variables}. "
            f"Percent of {self.explained_of}{first}:"
        )
        shares = pd.DataFrame({"percent": percent, "cumulative": percent.cumsum()})
        yield shares[:_SHOWN].map("{:z.2f}".format).T
        if levels := self.not_estimable:
            cause = self.origin.design.not_estimable if self.origin else ""
            yield f"The scores of {listing(levels)} are not estimable, and are NaN: {cause}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Projected(Components):
    """Components of fitted values, with the samples projected on them.

    It has the attributes of :class:`Components`, and these.

    Attributes
    ----------
    augmented_scores : DataFrame
        Samples x components: the scores of the effect plus its error term.
    augmented_with : str
        That error term; empty if there is none.
    units : Series or None
        Where the error term is a random term, each sample's level of it.
    """

    augmented_scores: pd.DataFrame
    augmented_with: str
    units: pd.Series | None = None


class Labelled(Protocol):
    """A model or a table."""

    @property
    def samples(self) -> pd.Index:
        """The labels of the rows."""

    @property
    def variables(self) -> pd.Index:
        """The labels of the columns."""


def component_fields(
    source: Labelled,
    scores: Floats,
    loadings: Floats,
    shares: Floats,
    augmented: Floats | None = None,
) -> dict[str, Any]:
    """Label the arrays of a :class:`Components`, or with augmented scores a :class:`Projected`."""
    names, samples = component_names(len(shares)), source.samples
    fields = {
        "scores": pd.DataFrame(scores, samples, names),
        "loadings": pd.DataFrame(loadings, source.variables, names, copy=False),
        "explained_variance_ratio": pd.Series(shares, names),
    }
    if augmented is not None:
        fields["augmented_scores"] = pd.DataFrame(augmented, samples, names)
    return fields


def pca_fields(source: Labelled, matrix: Floats, axes: Axes) -> dict[str, Any]:
    """Label the components of a matrix that has a row for each sample."""
    return component_fields(source, matrix @ axes.loadings, axes.loadings, axes.ss / axes.total_ss)
