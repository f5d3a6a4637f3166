"""ASCA of counts and presences, by generalised linear models."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_choice, listing, suggestion
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.design import Names
from ascakit.design.variables import column_labels, read_column
from ascakit.factorize.glm.families import FAMILIES
from ascakit.factorize.glm.model import GLMModel
from ascakit.preprocess.alignment import align
from ascakit.preprocess.intake import Responses, read_tables

# A factor of e^30 between samples: the offset was surely given without its logarithm.
_WIDEST_OFFSET = 30


def _check_values(data: Responses, family: str) -> None:
    data.refuse_missing("Drop those samples or variables. A count of nothing is 0.")
    values = data.values
    if family == "binomial":
        wrong, wanted = (values != 0) & (values != 1), "0 and 1. For presences, pass counts > 0"
    else:
        wrong = (values < 0) | (values != np.rint(values))
        wanted = 'raw counts. Do not normalise them: offset="depth" allows for the totals'
    if wrong.any():
        raise InputError(
            f"There are other values in {listing(data.variables[wrong.any(axis=0)])}, but "
            f"family={family!r} takes {wanted}."
        )


def _log_depth(data: Responses, family: str) -> Floats:
    if family == "binomial":
        raise InputError(
            "Presences do not show the depth. Pass offset=np.log(counts.sum(axis=1)) instead."
        )
    if not (totals := data.values.sum(axis=1)).all():
        raise InputError(
            f"Nothing was counted in {listing(data.samples[totals == 0])}, so there is no depth. "
            "Drop those samples."
        )
    return np.asarray(np.log(totals))


def _read_offset(offset: Any, data: Responses, design: Design, family: str) -> Floats:
    if offset is None:
        return np.zeros(len(design))
    if isinstance(offset, str):
        if offset == "depth":
            return _log_depth(data, family)
        if offset not in (labels := column_labels(design.table)):
            raise InputError(
                f"offset={offset!r} is no design column. {suggestion(offset, ['depth', *labels])}"
            )
        offset = np.asarray(read_column(design.table, labels[offset]))
    if np.shape(offset) != (len(design),):
        raise InputError(
            f"offset needs one number for each of the {len(design)} samples; got the shape "
            f"{np.shape(offset)}."
        )
    by_label = isinstance(offset, pd.Series)
    column = align(design.table, pd.Series(offset).to_frame(), by_label=by_label)[1].iloc[:, 0]
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if not (finite := np.isfinite(numbers)).all():
        raise InputError(f"offset is no finite number for {listing(data.samples[~finite])}.")
    if np.ptp(numbers) > _WIDEST_OFFSET:
        raise InputError(
            f"offset spans {np.ptp(numbers):.3g}, but is on the link scale. Pass the logarithm of "
            "the depth, area or effort."
        )
    return np.asarray(numbers)


def glm_asca(
    responses: Any,
    formula: str,
    design: Any = None,
    *,
    family: str = "negative_binomial",
    offset: Any = None,
    random: Names = (),
    fixed: Names = (),
    covariates: Names = (),
    ss_type: Literal[1, 2, 3] = 2,
) -> GLMModel:
    """Split a table of counts or presences into the effects of a design (GLM-ASCA).

    Every variable is fitted by maximum likelihood to ``link(mean) = offset + effects``.

    Parameters
    ----------
    responses, formula, design, random, fixed, covariates
        As in :func:`asca`. Counts are raw. Each level of a random term has an effect of its own.
    family : {"negative_binomial", "poisson", "binomial"}
        The first two have a log link, and the first a dispersion for each variable. ``"binomial"``
        takes 0 and 1, with a logit link.
    offset : "depth", str or array, optional
        ``"depth"`` is the logarithm of each sample's total. A design column, or a number for each
        sample, is on the link scale.
    ss_type : {1, 2, 3}
        A term's deviance is taken after the terms before it (1), after all that do not contain it
        (2) or after all others (3). The tests are always of type 2.

    Returns
    -------
    GLMModel

    See Also
    --------
    permutation_test, anova : Score tests of all variables together, and of each.

    Notes
    -----
    The table holds likelihood ratios, with the dispersion estimated again in each nested model.

    An effect is infinite where a level has only zeros. So effects, but not deviances or tests, have
    a weak ridge penalty: a normal prior with an SD of 2.5 for each degree of freedom. Components
    weigh each variable by its precision, so that rare species do not take them over.

    References
    ----------
    Wang, Naumann, Wright & Warton (2012), Methods Ecol. Evol. 3:471. Gelman, Jakulin, Pittau & Su
    (2008), Ann. Appl. Stat. 2:1360.

    Examples
    --------
    >>> import ascakit as ak
    >>> counts = [[0, 9], [1, 14], [0, 7], [6, 11], [9, 8], [4, 12]]
    >>> model = ak.glm_asca(counts, "site", {"site": list("aaabbb")}, family="poisson")
    >>> model.table["df"].tolist()
    [1, 4]
    """
    check_choice("family", family, FAMILIES)
    check_choice("ss_type", ss_type, (1, 2, 3))
    if not isinstance(formula, str):
        raise TypeError(f"glm_asca takes the formula as text, not a {type(formula).__name__}.")
    options = {"random": random, "fixed": fixed, "covariates": covariates, "ss_type": ss_type}
    data, parsed = read_tables(responses, formula, design, **options)
    _check_values(data, family)
    return GLMModel.fit(data, parsed, FAMILIES[family], _read_offset(offset, data, parsed, family))
