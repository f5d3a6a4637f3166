"""Groups that are followed through time: what PRC and SMART share, and curves of means."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_share, listing, suggestion
from ascakit._groups import combine, group_means
from ascakit._types import Floats, Ints
from ascakit.design.contrasts import find_level
from ascakit.design.covariates import Covariate
from ascakit.design.formula import quoted
from ascakit.design.summary import level_index, sorted_level_rows
from ascakit.design.variables import Variable
from ascakit.factorize.asca import asca
from ascakit.factorize.components import Projected, component_fields
from ascakit.factorize.effect_model import EffectModel
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.svd import Axes
from ascakit.inference.follow_up.anova import variable_fits
from ascakit.inference.follow_up.contrasts import label_position
from ascakit.preprocess.data_units import UnitsOption


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curves(Projected):
    """Components of the treatments' courses through time.

    Attributes
    ----------
    treatment, time : str
        The names of the two factors.
    curves : DataFrame
        The scores once for each treatment and time that has samples, x components.
    """

    treatment: str
    time: str
    curves: pd.DataFrame


def level_number(option: str, factor: Variable, wanted: Any) -> int:
    """Return the position of the level that an option names; by default the first."""
    if wanted is None:
        return 0
    if (level := find_level(factor, wanted)) is None:
        raise InputError(
            f"{option}={wanted!r} is no level of {factor.name!r}. "
            f"{suggestion(wanted, factor.levels)}"
        )
    return factor.levels.index(level)


@dataclass(frozen=True, eq=False)
class TimeCourses:
    """A fit of one mean for each treatment and time."""

    model: ASCAModel
    treatment: Variable
    time: Variable

    @classmethod
    def fit(cls, responses: Any, design: Any, treatment: str, time: str, **options: Any) -> Self:
        """Read both columns as factors, whatever they hold. `options` go to ``asca``."""
        treatment, time = str(treatment), str(time)
        if treatment == time:
            raise InputError(f"treatment and time both name {time!r}. They are two columns.")
        formula = f"{quoted(time)} + {quoted(treatment)}:{quoted(time)}"
        model = asca(responses, formula, design, fixed=[treatment, time], ss_type=2, **options)
        return cls(model, model.design.factor(treatment), model.design.factor(time))

    @property
    def name(self) -> str:
        """What the courses are, in words."""
        return f"{self.treatment.name} over {self.time.name}"

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of treatments and of times."""
        return len(self.treatment.levels), len(self.time.levels)

    @property
    def cell(self) -> Ints:
        """Each sample's place in the flattened treatments x times table."""
        return self.treatment.codes * self.shape[1] + self.time.codes

    @property
    def counts(self) -> Ints:
        """The number of samples, treatments x times."""
        return np.bincount(self.cell, minlength=np.prod(self.shape)).reshape(self.shape)

    def means(self, values: Floats) -> Floats:
        """Average rows into treatments x times x columns, with zeros in empty cells."""
        means, cell_means = np.zeros((*self.shape, values.shape[1])), group_means(values, self.cell)
        means.reshape(-1, values.shape[1])[: len(cell_means)] = cell_means
        return means

    def series(self, subject: str) -> Ints:
        """Give each sample the number of its subject, whose labels may restart in a treatment."""
        factor = self.model.design.factor(subject)
        if factor.name in (self.treatment.name, self.time.name):
            raise InputError(
                f"subject={subject!r} is the treatment or the time. Name the column of the units "
                "that were sampled repeatedly."
            )
        return combine([self.treatment.codes, factor.codes], len(self.cell))

    def fields(self, centres: Floats, residual_scores: Floats, axes: Axes) -> dict[str, Any]:
        """Return the fields of a :class:`Curves`, from the scores of cells and of residuals."""
        factors = [self.treatment, self.time]
        treatment, time = self.treatment.name, self.time.name
        fitted, first = centres[self.treatment.codes, self.time.codes], sorted_level_rows(factors)
        source, shares = self.model, axes.ss / axes.total_ss
        fields = component_fields(source, fitted, axes.loadings, shares, fitted + residual_scores)
        return fields | {
            "term": self.name,
            "labels": self.model.design.labels([treatment, time]).set_axis(self.model.samples),
            "augmented_with": "Residuals" if self.counts.max() > 1 else "",
            "_design": self.model.design,
            "treatment": treatment,
            "time": time,
            "curves": fields["scores"].iloc[first].set_axis(level_index(factors, first)),
        }


def mean_curves(
    model: EffectModel,
    factors: list[str],
    covariate: Covariate,
    variable: Hashable,
    *,
    confidence: float = 0.95,
    units: UnitsOption = "preprocessed",
) -> pd.DataFrame:
    """Give ``mean``, ``low`` and ``high`` as ``mean_intervals`` does, along a covariate.

    The last level of the index holds its values, within the range of each group's own samples.
    The intervals are pointwise.
    """
    confidence, design = check_share("confidence", confidence), model.design
    column = label_position(model.variables, variable, "variable")
    fixed = {name for term in design.terms.values() if not term.random for name in term.variables}
    if tied := sorted(fixed.intersection(covariate.entangled).difference(factors)):
        raise InputError(
            f"{listing(tied)} cannot be held fixed while {covariate.name!r} changes. Write a "
            "product as x:z, and add a factor that is made from it to the term."
        )
    group, chosen = design.levels(factors), [design.variables[name] for name in factors]
    low, high = covariate.ranges(group)[:, group[sorted_level_rows(chosen)] if chosen else [0]]
    grid = covariate.grid(np.append(low, high))
    levels = design._estimation.by_level([*factors, grid])[1]
    inside = np.flatnonzero((low[:, None] <= grid.points) & (grid.points <= high[:, None]))
    weights = 1.0 * np.equal.outer(inside, np.arange(len(levels)))
    estimates = variable_fits(model, np.array([column])).estimate(levels, weights)[:, 0]
    columns = estimates.columns("mean", estimates.critical(confidence))
    table = pd.DataFrame(index=levels[inside].set_names([*factors, covariate.name]))
    centred = np.zeros((len(inside), len(model.variables)))
    for name in ("mean", "low", "high"):
        centred[:, column] = columns[name]
        table[name] = model._uncentred(centred, units)[0][:, column]
    return table
