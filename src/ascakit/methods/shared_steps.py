"""The steps that the relatives of SCA share: finding the terms, and labelling the result."""

from typing import Any

from ascakit._checks import InputError
from ascakit._tolerances import ZERO_SS
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.components import Origin
from ascakit.factorize.effect_model import check_model, refuse_weights
from ascakit.factorize.effects import Effect, error_terms_of
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.sca import term_labels


def check_least_squares(caller: str, model: object) -> None:
    """Refuse anything but a least-squares model."""
    check_model(caller, model)
    if isinstance(model, ASCAModel):
        refuse_weights(caller, model, "Use model.sca(term), or fit without weights=.")
    if not isinstance(model, ASCAModel):
        raise TypeError(
            f"{caller} is defined on least-squares effects and residuals, which a mixed model does "
            "not have. Pass model.least_squares."
        )


def model_terms(caller: str, model: ASCAModel, term: str) -> tuple[str, ...]:
    """Find the terms that a text names, refusing the residuals and anything but a model."""
    check_least_squares(caller, model)
    terms = model.design.resolve(term)
    if RESIDUALS in terms:
        raise InputError(
            f"{caller} describes terms of the formula. For the residuals, use "
            "model.sca('Residuals')."
        )
    return terms


def rounding_ss(model: ASCAModel) -> float:
    """Return the sum of squares that rounding alone can leave in a part of the data."""
    return ZERO_SS * model.decomposition.total_ss


def term_fields(model: ASCAModel, terms: tuple[str, ...]) -> dict[str, Any]:
    """Name an effect, and label the samples by its variables."""
    name = " + ".join(terms)
    labels = term_labels(model.design, terms).set_axis(model.samples)
    return {
        "term": name,
        "explained_of": f"the {name} effect",
        "labels": labels,
        "origin": Origin(model.design, model.ss),
    }


def with_error(model: ASCAModel, terms: tuple[str, ...]) -> tuple[Effect, dict[str, Any]]:
    """Return an effect plus its error term, and the fields that say what was added."""
    design = model.design
    errors = error_terms_of(design, terms)
    by_unit = bool(errors) and RESIDUALS not in errors
    units = design.unit_labels(errors).set_axis(model.samples) if by_unit else None
    fields = {"augmented_with": " + ".join(errors), "units": units}
    return Effect.of(design, model.decomposition, terms + errors), fields


def check_estimable(caller: str, model: ASCAModel, terms: tuple[str, ...]) -> None:
    """Refuse an effect that is not estimable at every level."""
    if not model.design.comparable(terms).all():
        raise InputError(
            f"{caller} needs the effect of {' + '.join(terms)!r} at every level, and some are not "
            f"estimable: {model.design.not_estimable} Leave that interaction out of the formula, "
            "or use model.sca, which shows the levels that are."
        )
