"""Simulated responses for any design."""

from collections.abc import Iterable, Mapping
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_count, is_whole
from ascakit._linalg import squared_norm
from ascakit._types import Floats, Seed
from ascakit.datasets.dataset import Dataset
from ascakit.design import Design


def _labels(name: str, levels: Any) -> list[Any]:
    if isinstance(levels, str) or not isinstance(levels, Iterable):
        count = check_count(f"levels[{name!r}]", levels)
        return [f"{name}{i + 1}" for i in range(count)]
    labels = list(levels)
    if len(set(labels)) < len(labels):
        raise InputError(f"The levels of {name!r} repeat. List each once, and use replicates=.")
    return labels


def factorial(levels: Mapping[str, Any], replicates: int = 1) -> pd.DataFrame:
    """Return the table of a full factorial design.

    Parameters
    ----------
    levels : mapping
        For each factor, its number of levels or a list of their labels.
    replicates : int
        The number of samples in each cell.

    Examples
    --------
    >>> import ascakit as ak
    >>> ak.datasets.factorial({"A": 2, "time": ["early", "late"]})
        A   time
    0  A1  early
    1  A1   late
    2  A2  early
    3  A2   late
    """
    labels = {name: _labels(name, spec) for name, spec in levels.items()}
    copies = range(check_count("replicates", replicates))
    return pd.DataFrame(
        [cell for cell in product(*labels.values()) for _ in copies], columns=[*labels]
    )


def check_size(name: str, size: Any) -> float:
    """Return the size of an effect or of the errors, refusing what cannot be one."""
    if not isinstance(size, Real) or not 0 <= float(size) < np.inf:
        raise InputError(f"The size of {name} is a standard deviation, so it cannot be {size!r}.")
    return float(size)


def effect_sizes(design: Design, effects: Mapping[str, float] | None) -> dict[str, float]:
    """Check sizes of effects, and key them by the design's names for its terms."""
    sizes = {}
    for name, size in (effects or {}).items():
        if (term := design.term(name).name) in sizes:
            raise InputError(f"effects= names the term {term!r} twice. Keep one.")
        sizes[term] = check_size(repr(name), size)
    return sizes


def draw_effect(design: Design, term: str, n_variables: int, rng: np.random.Generator) -> Floats:
    """Draw an effect of size 1, samples x variables."""
    space = design.space
    if term in design.random_loadings:
        Z = design.random_loadings[term]
        effect = Z @ rng.standard_normal((Z.shape[1], n_variables))
    else:
        # Drawing in the term's own span keeps an interaction out of its main effects.
        span = space.spans[term]
        coordinates = span @ rng.standard_normal((span.shape[1], n_variables))
        effect = space.basis @ coordinates
        effect *= np.sqrt(len(design) * n_variables / squared_norm(coordinates))
    return effect[space.cell]


def check_correlation(correlation: Any) -> float:
    """Return a correlation that all pairs of variables can share."""
    if not isinstance(correlation, Real) or not 0 <= float(correlation) <= 1:
        raise InputError(f"correlation={correlation!r} must lie between 0 and 1.")
    return float(correlation)


def draw_errors(
    n_rows: int, n_variables: int, correlation: float, rng: np.random.Generator
) -> Floats:
    """Draw equicorrelated standard normal errors: ``sqrt(1 - r) e_ij + sqrt(r) u_i``."""
    values: Floats = np.sqrt(1 - correlation) * rng.standard_normal((n_rows, n_variables))
    values += np.sqrt(correlation) * rng.standard_normal((n_rows, 1))
    return values


def counts_levels(design: Any) -> bool:
    """Tell whether a design is given as each factor's number of levels."""
    return isinstance(design, Mapping) and all(is_whole(n) for n in design.values())


def read_design(
    formula: str | Design, design: Any, options: Mapping[str, Any], **defaults: Any
) -> Design:
    """Take a ready design, or build one from a formula and a table."""
    if not isinstance(formula, Design):
        return Design(formula, design, **{**defaults, **options})
    if design is not None or options:
        raise TypeError("A Design holds its own table and options: pass it alone.")
    return formula


def simulate(
    formula: str | Design,
    design: Any = None,
    *,
    effects: Mapping[str, float] | None = None,
    n_variables: int = 50,
    noise: float = 1.0,
    correlation: float = 0.0,
    replicates: int | None = None,
    rng: Seed = None,
    **options: Any,
) -> Dataset:
    """Simulate normal responses with effects of known size.

    Parameters
    ----------
    formula : str or Design
        The terms of the model.
    design : DataFrame or mapping
        A table of samples, or each factor's number of levels for a full factorial.
    effects : mapping, optional
        The size of some terms; the others have no effect. For a fixed term it is the root mean
        square of its effect matrix, which sums to zero over its levels. For a random term it is
        the standard deviation of its levels.
    n_variables : int
        The number of responses.
    noise : float
        The standard deviation of the residuals.
    correlation : float
        The correlation between the residuals of any two variables, from 0 to 1.
    replicates : int, optional
        The samples in each cell of a full factorial. The default is 3.
    rng : int or Generator, optional
        The source of randomness.
    **options
        ``random``, ``fixed`` and ``covariates``, as for :func:`ascakit.asca`.

    See Also
    --------
    factorial : Builds the table of a design.
    ascakit.power_curve : The power of a test on such data.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.simulate("A * B", {"A": 4, "B": 3}, effects={"A": 0.5}, rng=0)
    >>> data.responses.shape
    (36, 50)
    """
    if counts_levels(design):
        design = factorial(design, 3 if replicates is None else replicates)
    elif replicates is not None:
        raise InputError("replicates= goes with numbers of levels, as in {'A': 4, 'B': 3}.")
    model = read_design(formula, design, options, ss_type=1)
    sizes = effect_sizes(model, effects)
    generator, width = np.random.default_rng(rng), check_count("n_variables", n_variables)
    values = draw_errors(len(model), width, check_correlation(correlation), generator)
    values *= check_size("the noise", noise)
    for term, size in sizes.items():
        values += size * draw_effect(model, term, width, generator)
    table = model.table
    responses = pd.DataFrame(values, table.index, [f"y{i + 1}" for i in range(width)])
    description = f"Simulated from {model.formula}, with effects {sizes} and noise {noise}."
    return Dataset(responses=responses, design=table, description=description)
