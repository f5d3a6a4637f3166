"""How ASCA, APCA and ANOVA-PLS each find their components again in a fold's training rows."""

from dataclasses import dataclass

import numpy as np

from ascakit._checks import InputError
from ascakit._linalg import transposed
from ascakit._tolerances import CANCELLATION
from ascakit._types import Floats, Ints
from ascakit.factorize import ASCAModel
from ascakit.factorize.effect_model import refuse_weights
from ascakit.factorize.rebalanced import RebalancedModel
from ascakit.factorize.sca import SCA
from ascakit.inference.uncertainty.refitting import fixed_terms
from ascakit.methods.anova_pls import AnovaPLS
from ascakit.methods.apca import APCA
from ascakit.methods.pls import PLS
from ascakit.methods.shared_steps import check_estimable
from ascakit.methods.training import Training


def _leading_axes(tables: Floats, count: int) -> Floats:
    """Return each table's first principal axes, as rows. Those that it does not have are zero."""
    wide = tables.shape[-1] > tables.shape[-2]
    short = tables if wide else transposed(tables)
    ss, vectors = np.linalg.eigh(short @ transposed(short))
    ss, axes = ss[..., ::-1][..., :count, None], transposed(vectors[..., ::-1][..., :count])
    present = ss > CANCELLATION * ss[..., :1, :]
    axes = axes @ tables / np.sqrt(np.where(present, ss, np.inf)) if wide else axes * present
    return np.pad(axes, [*[(0, 0)] * (axes.ndim - 2), (0, count - axes.shape[-2]), (0, 0)])


@dataclass(frozen=True)
class Recipe:
    """A component method and its settings.

    Attributes
    ----------
    method : {"ASCA", "APCA", "ANOVA-PLS"}
    count : int
        The number of components.
    reduce : int
        How many components APCA takes out of the error.
    rebalanced : bool
        Whether every cell weighs the same in ASCA's loadings.
    """

    method: str
    count: int
    reduce: int = 0
    rebalanced: bool = False

    def fit(
        self, maps: Training, values: Floats, cells: Ints, weights: Floats
    ) -> tuple[PLS, Floats, Floats]:
        """Regress the effect on the components. Also return the coordinates and the effect's root.

        The arguments are those of `Training.split`.
        """
        coordinates, predictors, root = maps.split(values, cells, weights)
        axes = None
        if self.method != "ANOVA-PLS":
            # These methods do not centre the effect again, as the regression does.
            effect, core = maps.effect_basis + maps.mean, maps.estimator @ coordinates
            by_row = weights * effect[cells]
            if self.method == "ASCA":
                rows = effect[np.unique(cells)] if self.rebalanced else by_row
                table = np.linalg.qr(rows, mode="r") @ core
            else:
                table = predictors + weights * (maps.centre[None] @ coordinates)
                if self.reduce:
                    error = table - by_row @ core
                    removed = _leading_axes(error, self.reduce)
                    table -= error @ transposed(removed) @ removed
            axes = _leading_axes(table, self.count)
        targets = weights * maps.effect_basis[cells] @ root
        return PLS.fit(predictors, targets, self.count, axes), coordinates, root


def read_result(result: object) -> tuple[ASCAModel, tuple[str, ...], Recipe]:
    """Return the model, the terms and the recipe of some components, or refuse them."""
    if isinstance(result, AnovaPLS):
        recipe = Recipe("ANOVA-PLS", result.n_components)
        return result.model, result.model.design.resolve(result.term), recipe
    if not isinstance(result, SCA | APCA):
        raise TypeError(
            "cross_validate takes anova_pls(model, term, n_components), model.sca(term) or "
            f"apca(model, term), not {type(result).__name__}."
        )
    if (model := result._model) is None:
        raise InputError(
            "cross_validate refits the model of these components, which is not kept for data that "
            "are read in chunks. Fit a table that is in memory."
        )
    model._check_caller("cross_validate")
    if not isinstance(model, ASCAModel):
        raise TypeError(
            "cross_validate classifies by least-squares effects and residuals, which a mixed model "
            "does not have. Pass model.least_squares.sca(term), or use cross_validated_scores."
        )
    refuse_weights("cross_validate", model, "Use cross_validated_scores.")
    terms, count = fixed_terms("cross_validate", model, result.term), result.n_components
    check_estimable("cross_validate", model, terms)
    if isinstance(result, APCA):
        return model, terms, Recipe("APCA", count, result.reduce)
    return model, terms, Recipe("ASCA", count, rebalanced=isinstance(model, RebalancedModel))
