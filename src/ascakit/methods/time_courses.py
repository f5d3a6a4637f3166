"""Treatments that are followed through time: what PRC and SMART share."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import suggestion
from ascakit._groups import combine, group_means
from ascakit._types import Floats, Ints
from ascakit.design.contrasts import find_level
from ascakit.design.formula import quoted
from ascakit.design.summary import level_index, sorted_level_rows
from ascakit.design.variables import Variable
from ascakit.factorize.asca import asca
from ascakit.factorize.components import Projected, component_fields
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.svd import Axes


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
        raise ValueError(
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
            raise ValueError(f"treatment and time both name {time!r}. They are two columns.")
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
            raise ValueError(
                f"subject={subject!r} is the treatment or the time. Name the column of the units "
                "that were sampled repeatedly."
            )
        return combine([self.treatment.codes, factor.codes], len(self.cell))

    def fields(self, centres: Floats, residual_scores: Floats, axes: Axes) -> dict[str, Any]:
        """Return the fields of a :class:`Curves`, from the scores of cells and of residuals."""
        factors = [self.treatment, self.time]
        treatment, time = self.treatment.name, self.time.name
        fitted, first = centres[self.treatment.codes, self.time.codes], sorted_level_rows(factors)
        source, shares = self.model.responses, axes.ss / axes.total_ss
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
