"""A user's own function, or a scikit-learn transformer, as a step."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.step import Step

# Of a variable's largest value. It allows for single precision.
_SAME_RESULT = 1e-5
_SCALERS = "StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"
_STATELESS = "Normalizer", "FunctionTransformer", "Binarizer"
_KEEP_VARIABLES = (
    "A step must keep the samples and the variables, in their order. To drop variables, use "
    "Ranges or filter_variables of ascakit.preprocess."
)


def _checked(name: str, result: Any, block: Responses) -> Floats:
    """Copy a result, which must hold a number for each value that was observed, and no other."""
    if np.shape(result) != block.values.shape:
        raise InputError(
            f"The step {name} turned a table of shape {block.values.shape} into one of "
            f"{np.shape(result)}. {_KEEP_VARIABLES}"
        )
    values = np.array(result, dtype=float, order="C")
    if not np.isnan(values[np.isnan(block.values)]).all():
        raise InputError(
            f"The step {name} fills in missing values, which tests would take for measurements. "
            "Leave them to the model's option missing=."
        )
    if (lost := ~np.isfinite(values) & ~np.isnan(block.values)).any():
        raise InputError(f"The step {name} gives no finite result for {lost.sum():,} values.")
    return values


def _refuse_pooling(name: str, call: Callable[[Responses], Any], block: Responses) -> None:
    """Check that some samples get the same result on their own as among all."""
    whole, rows = _checked(name, call(block), block), np.arange(len(block.samples))
    tolerance = _SAME_RESULT * np.fmax.reduce(np.abs(whole))
    for part in rows[1::2], rows[:1], rows[-1:]:
        alone, expected = np.asarray(call(block.take(part)), dtype=float), whole[part]
        if alone.shape != expected.shape or not np.all(
            (np.abs(alone - expected) <= tolerance) | np.isnan(expected)
        ):
            raise InputError(
                f"What {name} makes of a sample depends on the other samples, or on chance, so "
                "new and left-out samples could not be treated alike. Use scale=, or an object "
                "that learns in fit and applies in transform, as scikit-learn's do."
            )


@dataclass(frozen=True)
class Function(Step):
    """Apply a function that treats each sample on its own.

    ``preprocess=`` takes the bare function too. One that pools samples, as by subtracting column
    means, is refused: it could not treat left-out samples as it did the others. Make that a
    :class:`Transformer`.

    Parameters
    ----------
    function : callable
        Takes a DataFrame of samples x variables, and returns a table or array of the same shape.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
    """

    function: Callable[[pd.DataFrame], Any]

    @property
    def _name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__)).strip("<>")

    def _words(self) -> str:
        return f"transformed by the function {self._name}"

    def _called(self, block: Responses) -> Any:
        frame = pd.DataFrame(block.values, block.samples, block.variables, copy=True)
        result = self.function(frame)
        if isinstance(result, pd.DataFrame):
            for new, old in zip(result.axes, (block.samples, block.variables), strict=True):
                if not (new.equals(old) or new.equals(pd.RangeIndex(len(old)))):
                    raise InputError(f"The step {self._name} changed the labels. {_KEEP_VARIABLES}")
        return result

    def learn(self, block: Responses, design: Design) -> None:
        """Check that samples get the same result in other company. There is nothing to store."""
        _refuse_pooling(self._name, self._called, block)

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the function's values."""
        return _checked(self._name, self._called(block), block)


@dataclass(frozen=True)
class Transformer(Step):
    """Fit a copy of a scikit-learn transformer to the training samples, and apply it.

    ``preprocess=`` takes the bare transformer too. Every fold and bootstrap draw fits a new copy.
    It never sees the design. After a last step that is one of scikit-learn's scalers, tests
    autoscale, as they do after ``scale="range"``. Other transformers that learn they take as given.

    Parameters
    ----------
    transformer : object
        Has ``fit`` and ``transform``, which get arrays. It must keep the variables.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
    """

    transformer: Any

    @property
    def name(self) -> str:
        """The transformer's class."""
        return type(self.transformer).__name__

    @property
    def rescales(self) -> bool:
        """Whether it is known to divide each variable by a measure of its spread."""
        divides = (getattr(self.transformer, on, True) for on in ("with_std", "with_scaling"))
        return self.name in _SCALERS and all(divides)

    @property
    def learns(self) -> bool:
        """Whether a sample's result may depend on the training samples."""
        return self.name not in _STATELESS

    def _words(self) -> str:
        return f"transformed by {self.name}"

    def learn(self, block: Responses, design: Design) -> Any:
        """Return a fitted copy."""
        clone = getattr(self.transformer, "__sklearn_clone__", None)
        fitted = clone() if clone else deepcopy(self.transformer)
        fitted.fit(block.values.copy())
        given = [f"x{column}" for column in range(len(block.variables))]
        try:
            names = list(fitted.get_feature_names_out())
        except (AttributeError, ValueError):  # it, or a part of it, names nothing
            names = given
        if names != given:
            raise InputError(f"{self.name} changes the variables. {_KEEP_VARIABLES}")
        _refuse_pooling(self.name, lambda part: fitted.transform(part.values.copy()), block)
        return fitted

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the transformed values."""
        return _checked(self.name, learned.transform(block.values.copy()), block)


def as_step(item: Any) -> Any:
    """Wrap a transformer or a function, and return anything else as it is."""
    if isinstance(item, type):
        return item
    if hasattr(item, "fit") and hasattr(item, "transform"):
        return Transformer(item)
    return Function(item) if callable(item) else item
