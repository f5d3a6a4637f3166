"""Simulated studies of many designs and shapes, each of any size."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import anndata
import numpy as np
import pandas as pd

import ascakit as ak


@dataclass
class Study:
    """Data with factors A and B, and the results of the calls made on them so far."""

    responses: Any
    formula: str
    design: pd.DataFrame | None
    options: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)

    def fit(self, method: Callable[..., Any], **options: Any) -> Any:
        """Call a function that takes responses, a formula and a design."""
        return method(self.responses, self.formula, self.design, **self.options, **options)

    def follow(self, method: Callable[..., Any], **options: Any) -> Any:
        """Call a function that follows the groups of A over the times B."""
        subject = "S" if "S" in self.design else None
        return method(
            self.responses, self.design, treatment="A", time="B", subject=subject, **options
        )


def measured(formula: str, design: pd.DataFrame, n_variables: int) -> Study:
    """Draw positive responses with an effect of A, and of the subjects if there are any."""
    rng = np.random.default_rng(0)
    values = 20 + rng.standard_normal((len(design), n_variables))
    for name in design.columns.intersection(["A", "S"]):
        codes, levels = pd.factorize(design[name])
        values += 0.5 * rng.standard_normal((len(levels), n_variables))[codes]
    return Study(values, formula, design)


def crossed(replicates: int, n_variables: int, lost: int = 0, **levels: int) -> Study:
    """Return a full factorial, 4 x 3 by default, less its first samples."""
    levels = levels or {"A": 4, "B": 3}
    design = ak.datasets.factorial(levels, replicates).iloc[lost:].reset_index(drop=True)
    return measured(" * ".join(levels), design, n_variables)


def subjects(size: int, *, dropout: bool = True) -> Study:
    """Return 30 subjects for each `size`, of whom a third may miss the last visit or two."""
    design = ak.datasets.factorial({"S": 30 * size, "B": 4})
    subject, visit = np.divmod(np.arange(len(design)), 4)
    visits = np.random.default_rng(0).choice([2, 3, 4, 4, 4, 4] if dropout else [4], 30 * size)
    design = design.assign(A=subject % 3)[visit < visits[subject]].reset_index(drop=True)
    return measured("A * B + (1|S)", design, 200)


def covariates(size: int) -> Study:
    """Return a factorial with two covariates, so that no two samples share a design row."""
    design = crossed(10 * size, 1).design
    design[["age", "dose"]] = np.random.default_rng(1).normal(size=(len(design), 2))
    return measured("A * B + age + dose", design, 200)


def missing(size: int) -> Study:
    """Return a factorial with a twentieth of its values missing."""
    study = crossed(6, 200 * size)
    study.responses[np.random.default_rng(1).random(study.responses.shape) < 0.05] = np.nan
    study.options["missing"] = "impute"
    return study


def data_frame(size: int) -> Study:
    """Return labelled responses whose rows are in another order than the design's."""
    study = crossed(4, 5000 * size)
    design = study.design.rename(index="s{}".format)
    frame = pd.DataFrame(study.responses, design.index).add_prefix("gene")
    return Study(frame[::-1], study.formula, design)


def annotated(size: int) -> Study:
    """Return an AnnData, which holds its own design."""
    study = data_frame(size)
    return Study(anndata.AnnData(study.responses[::-1], study.design), study.formula, None)


# Each takes a size, such as 1 or 10. With "levels" and subjects, the model grows with the data.
INPUTS: dict[str, Callable[[int], Study]] = {
    "small": lambda size: crossed(4, 20 * size),
    "wide": lambda size: crossed(4, 5000 * size),
    "tall": lambda size: crossed(50 * size, 50),
    "additive": lambda size: replace(crossed(50 * size, 50), formula="A + B"),
    "four factors": lambda size: crossed(3 * size, 200, lost=1, A=3, B=3, C=2, D=2),
    "levels": lambda size: crossed(3, 200, A=4 * size, B=2),
    "subjects": subjects,
    "complete subjects": lambda size: subjects(size, dropout=False),
    "covariates": covariates,
    "missing": missing,
    "DataFrame": data_frame,
    "AnnData": annotated,
}
