"""Multilevel simultaneous component analysis."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_count, counted
from ascakit._linalg import row_squares
from ascakit._result import Section
from ascakit.design.formula import quoted
from ascakit.design.summary import levels_of
from ascakit.design.terms import RESIDUALS
from ascakit.factorize import ASCAModel, asca
from ascakit.factorize.components import Components
from ascakit.factorize.sca import SCA
from ascakit.methods.shared_steps import rounding_ss


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MSCA(Components):
    """Components between subjects and within them.

    It has the attributes of :class:`Components`, which are those of `within`, and these.

    Attributes
    ----------
    between : SCA
        Of the subjects' means less the grand mean, with a row for each sample.
    within : SCA
        Of the samples less their subject's mean. All subjects share its loadings.
    table : DataFrame
        For ``between`` and ``within``: the ``ss``, its ``percent`` of the total, and the percent
        of it that the part's components have ``explained``.
    within_fit : Series
        The share of each subject's own variation that the within components hold. It is NaN for
        a subject that does not vary, such as one that was sampled once.
    """

    between: SCA
    within: SCA
    table: pd.DataFrame
    within_fit: pd.Series

    def _sections(self) -> Iterator[Section]:
        fit = 100 * self.within_fit
        yield f"MSCA of {counted(len(fit), 'level')} of {fit.index.name}"
        yield from self._reading()
        yield (
            f"{counted(len(self.scores), 'sample')}, {counted(len(self.loadings), 'variable')}; "
            f"{counted(self.between.n_components, 'component')} between and "
            f"{self.n_components} within."
        )
        yield self.table
        yield f"The within components hold {fit.min():.3g}% to {fit.max():.3g}% for one subject."


def _part_components(
    model: ASCAModel, term: str, count: int | None, part: str, subject: str
) -> SCA:
    return replace(
        model.sca(term, None if count is None else check_count(f"n_{part}", count)),
        method="MSCA",
        term=f"the variation {part} levels of {subject}",
        explained_of=f"the {part} part",
    )


def msca(
    responses: Any,
    design: Any,
    *,
    subject: str,
    n_between: int | None = None,
    n_within: int | None = None,
    preprocess: Any = (),
    scale: Any = None,
    missing: str = "raise",
) -> MSCA:
    """Analyse the variation between subjects and within them apart (MSCA-P).

    The two parts add up to the total sum of squares, also where subjects have different numbers
    of samples. A subject weighs by that number.

    Parameters
    ----------
    responses, design : table
        As in :func:`ascakit.asca`.
    subject : str
        The column that tells the subjects apart. Each needs a label of its own.
    n_between, n_within : int, optional
        The numbers of components. The defaults are all between subjects, and two within.
    preprocess, scale, missing : optional
        As in :func:`ascakit.asca`.

    Returns
    -------
    MSCA

    See Also
    --------
    asca : Also fits the factors of a design.

    References
    ----------
    Timmerman (2006), Br. J. Math. Stat. Psychol. 59:301. Jansen et al. (2005), Anal. Chim. Acta
    530:173.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.simulate("cow", {"cow": 6}, effects={"cow": 1}, replicates=8, rng=0)
    >>> result = ak.msca(data.responses, data.design, subject="cow")
    >>> result.between.n_components, result.within.n_components
    (5, 2)
    >>> round(float(result.table["percent"].sum()))
    100
    """
    name = str(subject)
    options: dict[str, Any] = {"preprocess": preprocess, "scale": scale, "missing": missing}
    # Type I measures the subjects from the mean of the samples, so the two parts are orthogonal.
    model = asca(responses, quoted(name), design, fixed=[name], ss_type=1, **options)
    if len(model.design.terms) > 1:
        raise InputError(
            "msca has only two levels, so it cannot also centre within another factor."
        )
    if not model.design.space.residual_df:
        raise InputError(f"Each level of {name!r} has one sample, so nothing varies within it.")
    factor = model.design.factor(name)
    between = _part_components(model, factor.name, n_between, "between", name)
    within = _part_components(model, RESIDUALS, n_within, "within", name)

    explained_ss = np.bincount(factor.codes, row_squares(within.scores.to_numpy()))
    subject_ss = np.bincount(factor.codes, row_squares(model.decomposition.residuals))
    subject_ss = np.where(subject_ss > rounding_ss(model), subject_ss, np.nan)
    ss = np.array([model.ss[factor.name], model.ss[RESIDUALS]])
    explained = [100 * part.explained_variance_ratio.sum() for part in (between, within)]
    columns = {"ss": ss, "percent": 100 * ss / ss.sum(), "explained": explained}
    return MSCA(
        **{field: getattr(within, field) for field in Components.__dataclass_fields__},
        between=between,
        within=within,
        table=pd.DataFrame(columns, ["between", "within"]),
        within_fit=pd.Series(explained_ss / subject_ss, levels_of(factor), name="within_fit"),
    )
