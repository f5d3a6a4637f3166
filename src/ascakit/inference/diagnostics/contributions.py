"""One sample's D (Hotelling's T²) and Q (squared prediction error), split over the variables."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascakit._checks import counted
from ascakit._result import Result, Section
from ascakit.design.terms import RESIDUALS
from ascakit.factorize import SCA
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.inference.follow_up.contrasts import label_position

_LISTED = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Contributions(Result):
    """The variables behind one sample's D and Q. :func:`contributions` makes one.

    Attributes
    ----------
    name : str
        The sample, or the unit, such as a subject.
    term : str
    n_components : int
    table : DataFrame
        For each variable: ``d`` and ``q``, which add up to the two statistics; ``value``, the
        effect plus its error term; and ``remainder``, the part of it that the components leave.
    """

    name: str
    term: str
    n_components: int
    table: pd.DataFrame
    _reading: str

    def _sections(self) -> Iterator[Section]:
        table = self.table
        d, q = table["d"].sum(), table["q"].sum()
        yield f"Contributions of the variables: {self.name}"
        yield self._reading
        yield f"D = {d:.4g} and Q = {q:.4g}, with {counted(self.n_components, 'component')}."
        yield f"SCA of {self.term}. The largest parts of {'Q' if q else 'D'}:"
        yield table.nlargest(_LISTED, "q" if q else "d")


def contributions(
    model: EffectModel, sample: Hashable, term: str = RESIDUALS, n_components: int | None = None
) -> Contributions:
    """Split a sample's D and Q over the variables.

    Parameters
    ----------
    model : EffectModel
    sample : label
        Where the term's error is a random term, its levels, such as the subjects, are looked up
        first: they are what ``viz.mspc`` names. A level stands for its farthest sample.
    term : str, default "Residuals"
    n_components : int, optional
        As in ``model.sca(term, n_components)``.

    Returns
    -------
    Contributions

    See Also
    --------
    ascakit.viz.mspc : Every sample's D and Q, with control limits.
    diagnose : Tests for outliers, and other checks of the model.

    Notes
    -----
    With the sample's row x, its scores t, the loadings P and the components' sums of squares S,
    variable j adds ``x[j] * (P @ (t / S))[j]`` to D and ``(x - P @ t)[j] ** 2`` to Q. A part of
    D can be negative. A fault in one variable also leaks into those that correlate with it.

    References
    ----------
    Westerhuis, Gurden and Smilde (2000). Generalized contribution plots in multivariate
    statistical process monitoring. Chemometrics and Intelligent Laboratory Systems 51, 95-114.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> contributions(model, "mouse07").table.shape
    (141, 4)
    """
    check_model("contributions", model)
    sca, design = model.sca(term, n_components), model.design
    row, name = _locate(sca, sample)
    value = model._augmented_row(design.resolve(term), row)
    loadings = sca.loadings.to_numpy()
    scores, ss = value @ loadings, sca._ss
    # Where the SCA takes Q for rounding error, so must its parts.
    remainder = value - loadings @ scores if sca.q.iloc[row] else np.zeros_like(value)
    columns = {"d": value * (loadings @ (scores / ss)), "q": remainder**2}
    table = pd.DataFrame(columns | {"value": value, "remainder": remainder}, model.variables)
    return Contributions(
        name=name,
        term=sca.term,
        n_components=sca.n_components,
        table=table,
        _reading=design.reading,
    )


def _locate(sca: SCA, label: Hashable) -> tuple[int, str]:
    units = sca.units
    if units is not None and (rows := np.flatnonzero(units.astype(str) == str(label))).size:
        sizes = sum(distances.to_numpy() / (distances.max() or 1) for distances in (sca.d, sca.q))
        return int(rows[np.argmax(np.asarray(sizes)[rows])]), f"{units.name} {label}"
    return label_position(sca.d.index, label, "sample"), f"sample {label}"
