"""What all preprocessing steps share: a set of variables (`block`), and learn before apply."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted, listing
from ascakit._linalg import squared_norm
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design
from ascakit.preprocess.intake import Responses

Labels = tuple[Any, ...]


def as_labels(variables: Any) -> Labels:
    """Accept one label or several, and copy them."""
    return tuple(variables) if pd.api.types.is_list_like(variables) else (variables,)


def after_adding(offset: float) -> str:
    """Word a step's offset, if it has one."""
    return f" after adding {offset:g}" if offset else ""


def find_variables(wanted: Labels, known: pd.Index) -> Ints:
    """Return the positions of some variables, in the order of the table."""
    if not wanted or any(isinstance(label, bool | np.bool_) for label in wanted):
        raise InputError("Name one variable or more. For a mask, pass responses.columns[mask].")
    if absent := [label for label in wanted if label not in known]:
        raise InputError(
            f"Preprocessing names {counted(len(absent), 'variable')} that the responses lack: "
            f"{listing(absent)}. Use column labels, such as {listing(known[:2])}."
        )
    return np.flatnonzero(known.isin(wanted))


@dataclass(frozen=True)
class Operation:
    """A step or a scaling, for all variables or for those named in `variables`."""

    variables: Any = field(default=None, kw_only=True)
    wording: ClassVar[str]

    def __post_init__(self) -> None:
        if self.variables is not None:
            object.__setattr__(self, "variables", as_labels(self.variables))

    def columns(self, known: pd.Index) -> Ints | slice:
        """Find its variables in a table."""
        return slice(None) if self.variables is None else find_variables(self.variables, known)

    def _words(self) -> str:
        return self.wording.format_map(vars(self))

    def __str__(self) -> str:
        if self.variables is None:
            return self._words()
        return f"{self._words()} ({counted(len(self.variables), 'variable')} only)"


def read_operations(
    option: str, value: Any, named: Mapping[str, Any], kind: type, noun: str
) -> tuple[Any, ...]:
    """Turn a name, an object or a list of them into objects."""
    items = () if value is None else value if isinstance(value, list | tuple) else (value,)
    for item in items:
        if not (item in named if isinstance(item, str) else isinstance(item, kind)):
            raise InputError(
                f"{option}={item!r} names no known {noun}. Choose from {listing(named, 20)}, or "
                f"pass an instance of a {noun} in ascakit.preprocess, or a list of them."
                + " A function or a scikit-learn transformer is a step too."
                * (noun == "step")
            )
    return tuple(named[item]() if isinstance(item, str) else item for item in items)


@dataclass(frozen=True)
class Step(Operation):
    """A step of ``preprocess=``: it learns from training samples, and applies to any."""

    takes_gaps: ClassVar[bool] = True
    """Whether it accepts missing values."""

    @property
    def log2_per_unit(self) -> float | None:
        """If it gives logarithms, the factor that makes their differences log2 fold changes."""
        return None

    def learn(self, block: Responses, design: Design) -> Any:
        """Return what must be stored to treat new samples alike."""

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return a block's new values, in a new array. `table` holds the samples' design rows."""
        raise NotImplementedError

    def inverse(self, values: Floats, learned: Any) -> Floats | None:
        """Return what a block's values were before this step; None if that is not defined."""
        return None

    def rounding_error(self, block: Responses, learned: Any) -> Floats | float:
        """Return what rounding may leave where the result is zero, in all variables or in each."""
        return 0

    def block(self, responses: Responses) -> Responses:
        """Take its variables out of a table."""
        if self.variables is not None:
            columns = self.columns(responses.variables)
            values, names = responses.values[:, columns], responses.variables[columns]
            responses = Responses(values, responses.samples, names, bool(np.isnan(values).any()))
        if not self.takes_gaps:
            responses.refuse_missing(
                f"{type(self).__name__} needs complete data. Drop those variables, leave them out "
                "with variables=, or choose a step that takes missing values, such as 'pqn', "
                "'median' or 'log'."
            )
        return responses

    def run(self, responses: Responses, learned: Any, table: pd.DataFrame | None) -> Responses:
        """Return the whole table, with its block changed."""
        block = self.block(responses)
        with np.errstate(over="ignore", invalid="ignore"):
            values = self.apply(block, learned, table)
            plainly_finite = np.isfinite(squared_norm(values))
        if not plainly_finite:
            not_finite = ~np.isfinite(values) & ~np.isnan(block.values)
            self.refuse(block, not_finite, "gives no finite result", "Express them in other units.")
        if self.variables is not None:
            changed, values = values, responses.values.copy()
            values[:, self.columns(responses.variables)] = changed
        return replace(responses, source=values)

    def refuse(self, block: Responses, bad: Bools, problem: str, cure: str) -> None:
        """Raise if any value is marked, naming the variables."""
        if bad.any():
            names = block.variables[np.flatnonzero(bad.any(axis=0))]
            raise InputError(
                f"{type(self).__name__} {problem}: {counted(int(bad.sum()), 'value')} in "
                f"{counted(len(names), 'variable')} ({listing(names)}). {cure}"
            )

    def _cure_for_zeros(self, values: Floats, offset: float) -> str:
        # A customary 1 would dwarf shares, and leave their logarithm a straight line.
        least = np.min(values, where=values > 0, initial=np.inf)
        cure = "Drop those variables."
        if np.isfinite(least):
            cure = (
                "Add a constant that is small relative to the values at this step, such as half "
                f"the least positive one: ascakit.preprocess.{type(self).__name__}"
                f"(offset={offset + float(f'{least / 2:.2g}'):.12g}). Or drop those variables."
            )
        if self.takes_gaps:
            cure += (
                " If zeros stand for values that were not measured, make them NaN, give asca "
                "missing='impute', and normalise by 'pqn' or 'median' if at all."
            )
        return cure

    def logarithms(self, block: Responses, offset: float = 0) -> Floats:
        """Take natural logarithms, refusing values that have none."""
        values = block.values + offset if offset else block.values
        if (bad := values <= 0).any():
            cure = (
                "Are they logarithms already? If not, use 'yeojohnson' instead, which takes either "
                "sign."
                if (values < 0).any()
                else self._cure_for_zeros(values, offset)
            )
            self.refuse(block, bad, "cannot take zeros or negative values", cure)
        return np.asarray(np.log(values, out=values if offset else None))
