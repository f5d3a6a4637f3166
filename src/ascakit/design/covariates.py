"""The measured quantities behind a formula's covariates: ``day`` behind ``cr(day, df=4)``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascakit._checks import InputError
from ascakit._types import Floats, Ints
from ascakit.design.covariate_grid import CovariateGrid
from ascakit.design.design import Design
from ascakit.design.expressions import columns_used, evaluate, multiplied_codes
from ascakit.design.formula import parse, spelling
from ascakit.design.numeric_text import as_numbers
from ascakit.design.polynomials import is_linear_in
from ascakit.design.variables import column_labels, read_column

_EVEN_POINTS, _QUANTILE_POINTS = 80, 40


class NoCurveError(InputError):
    """A formula cannot be evaluated between the samples."""


@dataclass(frozen=True, eq=False)
class Covariate:
    """A quantity of which some of a design's covariates are functions.

    Attributes
    ----------
    design : Design
    name : str
        A numeric column. An expression of several columns is a quantity of its own.
    values : ndarray
        For each sample.
    codes : dict
        The code of each such function, by its name in the design.
    """

    design: Design
    name: str
    values: Floats
    codes: dict[str, str]

    @property
    def n_columns(self) -> int:
        """The number of columns that its functions have in all."""
        return sum(self.design.variables[name].centred.shape[1] for name in self.codes)

    @property
    def entangled(self) -> list[str]:
        """The design's other variables that read this column, such as ``I(x * z)``."""
        labels, codes = column_labels(self.design.table), parse(self.design.formula).codes
        readers = (spelling(code) for code in codes if self.name in columns_used(code, labels))
        return [name for name in readers if name not in self.codes]

    def ranges(self, group: Ints) -> Floats:
        """Return the least and the greatest value in each group, as 2 x groups."""
        return pd.Series(self.values).groupby(group).agg(["min", "max"]).to_numpy().T

    def grid(self, also: Floats) -> CovariateGrid:
        """Cover the range evenly, more finely where the values crowd, and `also` at some values."""
        distinct = np.unique(self.values)
        even = np.linspace(distinct[0], distinct[-1], _EVEN_POINTS)
        crowded = np.quantile(distinct, np.linspace(0, 1, _QUANTILE_POINTS))
        points = np.unique(np.concatenate([even, crowded, np.ravel(also)]))
        columns = {name: self._at(name, points) for name in self.codes}
        return CovariateGrid(self.name, points, columns)

    def _at(self, name: str, points: Floats) -> Floats:
        """Return a variable's columns at other values, with the knots and centres of the fit."""
        variable, code, source = self.design.variables[name], self.codes[name], self.design._source
        if name == self.name or variable.column:
            return points[:, None]
        labels = column_labels(source)
        extended = pd.Series(np.concatenate([_numbers(source, self.name), self.values, points]))

        def continued(code: str, known: Floats) -> Floats:
            column = evaluate(code, labels, lambda _: extended, learn_from=len(source))
            return _continued(name, known, np.asarray(column, float)[len(source) :])

        if variable.multiplicands is None:
            assert variable.values is not None
            return continued(code, variable.values)
        parts = zip(multiplied_codes(code, labels), variable.multiplicands.T, strict=True)
        centred = [continued(part, known[:, None]) - known.mean() for part, known in parts]
        return np.asarray(np.prod(centred, axis=0))


def _continued(name: str, known: Floats, evaluated: Floats) -> Floats:
    """Continue each known column by the evaluated one that starts with it, rescaled to match."""
    evaluated = evaluated.reshape(len(evaluated), -1)
    head, tail, columns = evaluated[: len(known)], evaluated[len(known) :], []
    for column in known.T:
        nearest = np.argsort(np.abs(head - column[:, None]).max(axis=0), kind="stable")
        alike = [j for j in nearest if is_linear_in(column, head[:, j])]
        if not alike or not np.isfinite(tail[:, alike[0]]).all():
            raise NoCurveError(
                f"{name!r} cannot be evaluated between the samples. Write it with center, poly, cr "
                "or bs, or add it to the design as a column."
            )
        start = head[:, alike[0]]
        deviations = start - start.mean()
        slope = deviations @ (column - column.mean()) / (deviations @ deviations)
        columns.append(column.mean() + slope * (tail[:, alike[0]] - start.mean()))
    return np.column_stack(columns)


def _numbers(table: pd.DataFrame, name: str) -> Floats:
    column = read_column(table, column_labels(table)[name])
    if column.dtype.kind in "OSU":
        column = as_numbers(name, column)
    if column.dtype.kind not in "iufb":
        raise InputError(f"{name!r} holds no numbers.")
    return np.asarray(column, float)


def covariates_of(design: Design, variables: Sequence[str]) -> list[Covariate]:
    """Return the quantities behind some variables, each with all of its functions in the design."""
    table, found = design.table, dict[str, Covariate]()
    labels = column_labels(table)
    for code in parse(design.formula).codes:
        variable = design.variables.get(spelling(code))
        if variable is None or variable.values is None:
            continue
        try:
            (name,) = set(columns_used(code, labels))
            values = _numbers(table, name)
        except ValueError:  # it reads several columns, or one that holds no numbers
            if variable.values.shape[1] > 1:
                continue
            name, values = variable.name, variable.values[:, 0]
        found.setdefault(name, Covariate(design, name, values, {})).codes[variable.name] = code
    return [covariate for covariate in found.values() if covariate.codes.keys() & {*variables}]
