"""Rebalanced ASCA: every cell has the same weight, however many samples it holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ascakit._checks import InputError
from ascakit._structured import dense
from ascakit._types import Floats
from ascakit.design.design import Names
from ascakit.design.formula import parse
from ascakit.design.refusals import EmptyCellError
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.asca import asca
from ascakit.factorize.model import ASCAModel


@dataclass(frozen=True, eq=False, repr=False)
class RebalancedModel(ASCAModel):
    """An :class:`ASCAModel` whose loadings are those of the table with its cells padded."""

    method = "Rebalanced ASCA"

    def _loading_core(self, terms: tuple[str, ...]) -> Floats | None:
        if RESIDUALS in terms:
            return None
        # A padded effect repeats each cell's row equally often, so one row for each will do.
        cells, effect = self.design.space.basis, self.design.effect_map(terms)
        triangle = np.asarray(np.linalg.qr(dense(cells @ effect.span), mode="r"))
        core = triangle @ effect.estimator @ self.decomposition.coordinates
        return np.asarray(core * np.sqrt(len(self.design) / len(cells)))

    @property
    def description(self) -> list[str]:
        """Sentences that say what was fitted, and how each column was read."""
        return [*super().description, "Rebalanced: every cell weighs the same in the loadings."]


def rebalanced_asca(
    responses: Any,
    formula: str,
    design: Any = None,
    *,
    fixed: Names = (),
    preprocess: Any = (),
    scale: Any = None,
    missing: str = "raise",
) -> RebalancedModel:
    """Fit ASCA as if each cell were padded to the largest size with copies of its own mean.

    Parameters
    ----------
    responses, design, fixed, preprocess, scale, missing
        As in :func:`asca`. Preprocessing uses the original samples.
    formula : str
        A full factorial of fixed factors, such as ``"A * B"``, with no empty cell.

    Returns
    -------
    RebalancedModel
        Use it as any model. Effects, scores and sums of squares are those of the original rows.

    See Also
    --------
    asca : Loadings in which every sample has the same weight.

    Notes
    -----
    Nothing needs padding: the padded table's level means are unweighted means of cell means, which
    are the effects of sum-coded ASCA+. Only the loadings differ. The published test, which shuffles
    the rows and pads anew, is ``permutation_test(model, method="unconstrained", statistic="ss")``.
    The default test also keeps its false-positive rate when small cells vary more.

    References
    ----------
    de Figueiredo, Giannoukos, Rudaz, Zenobi & Boccard (2023), J. Chemometrics 37:e3401.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.rebalanced_asca(data.responses[3:], "genotype * diet", data.design[3:])
    >>> model.sca("diet").loadings.shape
    (141, 4)
    """
    parse(formula)  # refuses a ready Design, whose options could not be changed
    if missing == "censored":
        raise InputError('Rebalanced ASCA has no censored fit. Use asca(..., missing="censored").')
    options = {"fixed": fixed, "preprocess": preprocess, "scale": scale, "missing": missing}
    try:
        model = asca(responses, formula, design, ss_type="simultaneous", **options)
    except EmptyCellError as error:
        raise InputError(
            f"Rebalanced ASCA cannot pad an empty cell, so use asca. {error}"
        ) from None
    parsed = model.design
    crossed = not any(term.random or term.covariates for term in parsed.terms.values())
    cells = np.prod([len(variable.levels) for variable in parsed.variables.values()])
    if not crossed or parsed.space.rank != cells:
        raise InputError(
            "Rebalanced ASCA needs fixed, crossed factors with all their interactions and no empty "
            f"cell, unlike {parsed.formula!r}. Join the factors with *, which leaves their own "
            "rebalanced effects as they are, or use asca."
        )
    return RebalancedModel(
        parsed, model.responses, model.pipeline, model.preprocessing, model.decomposition
    )
