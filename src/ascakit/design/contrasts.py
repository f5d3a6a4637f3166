"""How each factor is coded: the options ``coding`` and ``reference``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascakit._checks import InputError, check_choice, listing, suggestion
from ascakit._types import Floats
from ascakit.design.terms import Variables
from ascakit.design.variables import Variable

CODINGS = ("sum", "weighted", "reference")


@dataclass(frozen=True)
class Contrast:
    """How one factor is coded."""

    kind: str = "sum"
    reference: Any = None

    def omitted(self, factor: Variable) -> int:
        """Return the level that gets no column."""
        if self.kind != "reference":
            return len(factor.levels) - 1
        if self.reference not in factor.levels:
            raise InputError(
                f"No sample has the reference level {self.reference!r} of {factor.name!r}. "
                "Choose another with reference=."
            )
        return factor.levels.index(self.reference)

    def weights(self, factor: Variable) -> Floats:
        """Return the weights under which the levels' effects add up to zero."""
        if self.kind == "weighted":
            return np.bincount(factor.codes).astype(float)
        count = len(factor.levels)
        return np.ones(count) if self.kind == "sum" else np.eye(1, count, self.omitted(factor))[0]

    def matrix(self, factor: Variable) -> Floats:
        """Return the levels x columns contrast matrix."""
        omitted, weights = self.omitted(factor), self.weights(factor)
        matrix = np.delete(np.eye(len(weights)), omitted, axis=1)
        matrix[omitted] -= np.delete(weights, omitted) / weights[omitted]
        return matrix


def _by_factor(option: str, by_name: Mapping[Any, Any], factors: list[Variable]) -> dict[str, Any]:
    names = {key: f.name for f in factors for key in (f.column, f.name) if key is not None}
    for key in by_name:
        if str(key) not in names:
            raise InputError(
                f"{option}= names {key!r}, which is no factor of the formula. "
                f"{suggestion(key, names)}"
            )
    return {names[str(key)]: value for key, value in by_name.items()}


def centred_contrasts(contrasts: Mapping[str, Contrast]) -> dict[str, Contrast]:
    """Replace reference coding by sum coding, or Type III would test simple effects."""
    return {name: Contrast() if c.kind == "reference" else c for name, c in contrasts.items()}


def find_level(factor: Variable, wanted: Any) -> Any:
    """Return the factor's own label for a level given as a value or as text, or None."""
    matches = (x for x in factor.levels if x == wanted or str(x) == str(wanted).strip())
    return next(matches, None)


def _references(reference: Any, factors: list[Variable]) -> dict[str, Any]:
    if reference is None:
        return {}
    if not isinstance(reference, Mapping):
        owners = [factor.name for factor in factors if find_level(factor, reference) is not None]
        if len(owners) != 1:
            raise InputError(
                f"reference={reference!r} is a level of {listing(owners) or 'no factor'}. Name "
                "the factor: reference={'factor': 'level'}."
            )
        reference = {owners[0]: reference}
    return _by_factor("reference", reference, factors)


def read_contrasts(coding: Any, reference: Any, variables: Variables) -> dict[str, Contrast]:
    """Resolve the options ``coding`` and ``reference`` for each factor."""
    factors = [variable for variable in variables.values() if variable.is_factor]
    per_factor = isinstance(coding, Mapping)
    kinds = _by_factor("coding", coding, factors) if per_factor else {}
    for kind in kinds.values() if per_factor else [coding]:
        check_choice("coding", kind, CODINGS)
    references = _references(reference, factors)
    contrasts = {}
    for factor in factors:
        kind = kinds.get(factor.name, "sum" if per_factor else coding)
        wanted = references.get(factor.name, factor.levels[0])
        if factor.name in references and kind != "reference":
            raise InputError(
                f"reference= has no effect on {factor.name!r}, whose coding is {kind!r}. Add "
                f"coding='reference', or coding={{{factor.name!r}: 'reference'}}."
            )
        if (level := find_level(factor, wanted)) is None:
            raise InputError(
                f"The reference {wanted!r} is no level of {factor.name!r}. "
                f"{suggestion(wanted, factor.levels)}"
            )
        contrasts[factor.name] = Contrast(kind, level if kind == "reference" else None)
    return contrasts
