"""Principal coordinates: the picture of a distance matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import check_count
from ascakit._linalg import column_squares, symmetric_eigen
from ascakit._result import Section
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.design import Names
from ascakit.factorize.components import Components, component_names
from ascakit.factorize.svd import principal_axes, signs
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
        Its variables label the samples in plots. They have no part in the axes.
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
