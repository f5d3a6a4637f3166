"""A design is stored as it was read: each sample's levels and covariates, and the terms.

So no later rule for reading a table changes it. The codings and the basis are built anew.
"""

from collections.abc import Sequence
from typing import Any

from ascakit._checks import InputError
from ascakit.design import Design, Term
from ascakit.design.contrasts import Contrast
from ascakit.design.mixed import MixedLayout
from ascakit.design.slopes import Slope
from ascakit.design.variables import Variable
from ascakit.storage.formulas import check_formula, check_names, slope_codes
from ascakit.storage.kind import Fields, Kind


class _DesignKind(Kind):
    def _made(self, attributes: Fields) -> Design:
        design = object.__new__(Design)  # the constructor would evaluate the formula
        vars(design).update(attributes)
        _check_design(design)
        design._build(attributes["table"], attributes["variables"])
        return design


def _check_design(design: Design, _: Sequence[Any] = ()) -> Fields:
    check_formula(design.formula)
    check_names(design.variables)
    return {}


def _check_layout(layout: MixedLayout, _: Sequence[Any]) -> Fields:
    check_formula(layout.formula)
    return {}


def _check_stored_layout(stored: Fields) -> Fields:
    check_formula(stored["formula"])
    written = slope_codes(stored["formula"])
    if any(slope.code not in written for group in stored["slopes"].values() for slope in group):
        raise InputError("a random slope is not in its formula")
    return {}


DESIGNS = [
    _DesignKind(
        "design",
        Design,
        "formula ss_type table source_table=_source variables terms codings=_contrasts",
        rebuilt="space _coder",
        describe=_check_design,
    ),
    Kind(
        "variable",
        Variable,
        "name column reason codes levels values guessed multiplicands centre",
    ),
    Kind("term", Term, "name factors covariates random nested within contains"),
    Kind("coding", Contrast, "kind reference"),
    Kind(
        "mixed design",
        MixedLayout,
        "formula design options codings=contrasts slopes no_intercept absent",
        describe=_check_layout,
        rebuild=_check_stored_layout,
    ),
    Kind("random slope", Slope, "code names columns group"),
]
