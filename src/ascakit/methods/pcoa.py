"""Principal coordinates: the picture of a distance matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_choice, check_count, check_share, listing
from ascakit._groups import group_means
from ascakit._linalg import column_squares, symmetric_eigen
from ascakit._result import Section
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.design import Names
from ascakit.design.summary import level_index, sorted_level_rows
from ascakit.factorize.components import Components, component_names
from ascakit.factorize.svd import principal_axes, signs
from ascakit.inference.uncertainty.ellipses import KINDS, Ellipse
from ascakit.preprocess.distances import Distances, read_distances_and_design


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PrincipalCoordinates(Components):
    """Samples placed so as to keep their distances. :func:`pcoa` makes one.

    It has the attributes of :class:`Components`. Its loadings are the variables' covariances with
    each axis, scaled to unit length; there are none for given distances.

    Attributes
    ----------
    eigenvalues : ndarray
        All that are not zero, in falling order. Negative ones have no axis.
    """

    eigenvalues: Floats

    @property
    def factors(self) -> list[str]:
        """The formula's fixed factors, whose combinations of levels are the groups."""
        terms = () if self._design is None else self._design.terms.values()
        return list(dict.fromkeys(f for term in terms if not term.random for f in term.factors))

    def _groups(self) -> Iterator[tuple[Ints, Floats]]:
        """Yield each group's samples and the mean scores of its independent units, in level order.

        The units are the samples, or else the levels of the coarsest random term.
        """
        if (design := self._design) is None or not self.factors:
            raise InputError(
                "Centroids and ellipses need groups: give pcoa a formula and a design."
            )
        scores, group = self.scores.to_numpy(), design.levels(self.factors)
        random = [design.levels(term.factors) for term in design.terms.values() if term.random]
        unit = min(random, key=np.max, default=np.arange(len(scores)))
        for first in sorted_level_rows([design.variables[name] for name in self.factors]):
            rows = np.flatnonzero(group == group[first])
            yield rows, group_means(scores[rows], pd.factorize(unit[rows])[0])

    @property
    def centroids(self) -> pd.DataFrame:
        """Each group's mean scores. The subjects of a random term count equally."""
        rows, means = zip(*((r[0], units.mean(axis=0)) for r, units in self._groups()), strict=True)
        assert self._design is not None
        levels = level_index(
            [self._design.variables[name] for name in self.factors], np.array(rows)
        )
        return pd.DataFrame(np.array(means), levels, self.scores.columns)

    def ellipses(
        self,
        kind: str = "confidence",
        confidence: float = 0.95,
        components: Sequence[str] = ("PC1", "PC2"),
    ) -> dict[Any, Ellipse]:
        """Return a region around each group's centroid, from that group's own covariance.

        Parameters
        ----------
        kind : {"confidence", "data"}
            A region for the group's true centroid, or for a new sample of it.
        confidence : float, default 0.95
        components : sequence of str

        Notes
        -----
        For n independent units on k axes, the shape is Hotelling's ``T² = k (n - 1) / (n - k) F``
        times ``S / n``, with S the covariance of the units' means. A data region adds the
        covariance of the samples. The axes are taken as given, and the scores as normal.
        """
        from scipy.special import fdtri

        check_choice("kind", kind, KINDS)
        confidence, k = check_share("confidence", confidence), len(components)
        columns = np.array([self.scores.columns.get_loc(name) for name in components])
        scores, regions = self.scores.to_numpy()[:, columns], {}
        for level, (rows, means) in zip(self.centroids.index, self._groups(), strict=True):
            units, n = means[:, columns], len(means)
            if n <= k:
                raise InputError(
                    f"An ellipse on {k} axes needs {k + 1} independent samples or subjects, and "
                    f"{listing([level])} has {n}. Give pcoa fewer factors, or leave out ellipses."
                )
            shape = np.cov(units.T) / n + (np.cov(scores[rows].T) if kind == "data" else 0)
            limit = k * (n - 1) / (n - k) * fdtri(k, n - k, confidence)
            regions[level] = Ellipse(int(rows[0]), units.mean(axis=0), limit * np.atleast_2d(shape))
        return regions

    def _sections(self) -> Iterator[Section]:
        yield from super()._sections()
        values = self.eigenvalues
        if values[-1] < 0:
            share = -100 * values[values < 0].sum() / values[values > 0].sum()
            yield f"The distances are not Euclidean: negative eigenvalues are {share:.3g}% of that."


def _axes(distances: Distances) -> tuple[Floats, Floats]:
    """Return the eigenvalues, and the coordinates on the positive ones."""
    if (points := distances.points) is not None:
        count = min(len(points) - 1, points.shape[1])
        values, loadings = principal_axes(
            points, count, SAME_VALUE**2 * column_squares(points).sum()
        )
        return values, points @ loadings
    values, vectors = symmetric_eigen(distances.gram())
    nonzero = np.flatnonzero(np.abs(values) > SAME_VALUE * values[-1])[::-1]
    positive = nonzero[values[nonzero] > 0]
    return values[nonzero], vectors[:, positive] * np.sqrt(values[positive])


def pcoa(
    responses: Any,
    formula: str | Design | None = None,
    design: Any = None,
    metric: Any = "euclidean",
    *,
    n_components: int | None = None,
    fixed: Names = (),
    covariates: Names = (),
    preprocess: Any = (),
) -> PrincipalCoordinates:
    """Place the samples on axes that keep their distances as well as possible (PCoA).

    With Euclidean distances this is PCA.

    Parameters
    ----------
    responses, design, metric, fixed, covariates, preprocess
        As in :func:`permanova`.
    formula : str or Design, optional
        Its variables label the samples in plots. They have no part in the axes. Its fixed factors
        make the groups that get centroids and ellipses.
    n_components : int, optional
        The most axes to keep. The default is all with a positive eigenvalue.

    Returns
    -------
    PrincipalCoordinates

    See Also
    --------
    permanova, dispersion, anosim : Tests on the same distances.

    References
    ----------
    Gower (1966), Biometrika 53:325.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse("lipids")
    >>> axes = ak.pcoa(data.responses, "genotype + diet", data.design, "braycurtis")
    >>> ax = ak.viz.scores(axes)
    """
    if formula is None and design is not None:
        raise TypeError("A design needs a formula, which names the columns that label the samples.")
    count = None if n_components is None else check_count("n_components", n_components)
    distances, parsed_design = read_distances_and_design(
        responses, formula, design, metric, preprocess, fixed=fixed, covariates=covariates
    )
    values, scores = _axes(distances)
    scores, table, samples = scores[:, :count], distances.table, distances.samples
    loadings = distances.centred().T @ (scores / np.abs(scores).max())
    loadings /= np.maximum(np.linalg.norm(loadings, axis=0), np.finfo(float).tiny)
    sign, names = signs(scores if table is None else loadings), component_names(scores.shape[1])
    return PrincipalCoordinates(
        method="PCoA",
        term=distances.description,
        scores=pd.DataFrame(scores * sign, samples, names),
        loadings=pd.DataFrame(loadings * sign, None if table is None else table.variables, names),
        explained_variance_ratio=pd.Series(values[: len(names)] / values[values > 0].sum(), names),
        explained_of="the total" if values[-1] > 0 else "the positive eigenvalues",
        labels=pd.DataFrame(index=samples) if parsed_design is None else parsed_design.labels(),
        eigenvalues=values,
        _design=parsed_design,
    )
