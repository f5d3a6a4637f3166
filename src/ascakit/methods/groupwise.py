"""Group-wise ASCA: components that each load on one group of correlated variables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import check_count, counted, listing
from ascakit._linalg import column_squares, squared_norm
from ascakit._progress import ProgressOption
from ascakit._result import Section
from ascakit._types import Ints
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Projected
from ascakit.factorize.effects import Effect
from ascakit.factorize.relatives.groupwise_pca import groupwise_components
from ascakit.factorize.relatives.shared_steps import (
    component_fields,
    model_terms,
    rounding_ss,
    term_fields,
    with_error,
)
from ascakit.factorize.relatives.variable_groups import MOST_VARIABLES, find_groups
from ascakit.factorize.svd import check_enough

_ROUNDING = 1e-20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GASCA(Projected):
    """Sparse components of an effect: each is zero outside one group of variables.

    It has the attributes of :class:`Components`, and these. The loadings need not be orthogonal,
    so a component's scores and share are those of what it adds to the components before it.

    Attributes
    ----------
    augmented_scores : DataFrame
        The same scores of the effect plus its error term.
    groups : list of Index
        Every group of variables that was found or given. They may overlap.
    members : dict of Index
        The group of each component.
    threshold : float or None
        The least absolute correlation within a group; None if the groups were given.
    """

    groups: list[pd.Index]
    members: dict[str, pd.Index]
    threshold: float | None

    def _sections(self) -> Iterator[Section]:
        yield from Projected._sections(self)
        source = "given" if self.threshold is None else f"with |r| of {self.threshold:g} or more"
        yield f"Chosen from {counted(len(self.groups), 'group')} of variables {source}:"
        yield from (f"{name}: {listing(group, 8)}" for name, group in self.members.items())


def _correlated_groups(
    model: ASCAModel, scattered: Effect, threshold: float, progress: ProgressOption
) -> list[Ints]:
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise ValueError(f"threshold={threshold!r} is a correlation: it must lie from 0 to 1.")
    if (count := len(model.variables)) > MOST_VARIABLES:
        raise ValueError(
            f"gasca maps the association of every two variables, and {count:,} x {count:,} is too "
            f"large: the limit is {MOST_VARIABLES:,} variables. Keep fewer, or pass groups=."
        )
    columns = scattered.matrix()
    columns -= columns.mean(axis=0)
    squares = column_squares(columns)
    # Rounding is judged by the variable's own size, since units may differ by any factor.
    data = model.decomposition
    varies = squares > _ROUNDING * (column_squares(data.coordinates) + squares)
    columns /= np.sqrt(np.where(varies, squares, np.inf))
    return find_groups(columns, float(threshold), progress)


def _given_groups(groups: Iterable[Any], variables: pd.Index) -> list[Ints]:
    found = []
    for group in groups:
        if isinstance(group, str) or not isinstance(group, Iterable):
            raise TypeError(f"groups= is a list of lists of variables, but it holds {group!r}.")
        names = list(group)
        if unknown := [name for name in names if name not in variables]:
            raise ValueError(f"groups= names {listing(unknown)}, which the responses lack.")
        found.append(np.flatnonzero(variables.isin(names)))
    return found


def gasca(
    model: ASCAModel,
    term: str,
    n_components: int | None = None,
    *,
    threshold: float = 0.7,
    min_size: int = 2,
    groups: Iterable[Any] | None = None,
    progress: ProgressOption = "auto",
) -> GASCA:
    """Describe an effect by components that each use one group of variables (GASCA).

    The groups come from the correlations in the effect plus its error term: in the effect alone,
    those of a factor with two levels are all 1 or -1. The effect itself is then decomposed by
    group-wise PCA.

    Parameters
    ----------
    model : ASCAModel
        A fit from :func:`ascakit.asca`.
    term : str
        A term, or a sum of terms.
    n_components : int, optional
        The default is the effect's degrees of freedom, or fewer if nothing is left. Sparse
        components can go beyond that number.
    threshold : float
        The least absolute Pearson correlation between any two variables of a group. A higher one
        gives smaller groups, and 0 gives ``model.sca(term)``.
    min_size : int
        Smaller groups are left out. It is at least 2.
    groups : list of lists of variable names, optional
        Groups to use instead, such as pathways. `threshold` and `min_size` are then not used.
    progress : {"auto", True, False}
        As in :func:`ascakit.permutation_test`.

    Returns
    -------
    GASCA

    See Also
    --------
    vasca : Selects variables with a control of false positives, which this does not.

    References
    ----------
    Saccenti, Smilde & Camacho (2018), Metabolomics 14:73.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse(block="lipids")
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> result = ak.gasca(model, "diet")
    >>> int((result.loadings["PC1"] != 0).sum()) == len(result.members["PC1"]) < 21
    True
    """
    terms, variables = model_terms("gasca", model, term), model.variables
    count = None if n_components is None else check_count("n_components", n_components)
    scattered, added = with_error(model, terms)
    if groups is None:
        least = check_count("min_size", min_size, least=2)
        found = _correlated_groups(model, scattered, threshold, progress)
    else:
        least, found = 1, _given_groups(groups, variables)
    if not (found := [group for group in found if len(group) >= least]):
        cure = "Lower threshold or min_size." if groups is None else "Name some in groups=."
        raise ValueError(f"No group has {counted(least, 'variable')} or more. {cure}")

    effect, named = Effect.of(model.design, model.decomposition, terms), term_fields(model, terms)
    df = sum(model.design.df[name] for name in terms)
    parts = list(groupwise_components(effect.core, found, count or df, rounding_ss(model)))
    if not parts:
        raise ValueError(f"{named['term']!r} is zero in every group, so it has no components.")
    check_enough(count, len(parts), repr(named["term"]))
    ss, chosen, loadings, weights = zip(*parts, strict=True)
    scores, augmented = (part.times(np.column_stack(weights)) for part in (effect, scattered))
    shares = np.array(ss) / squared_norm(effect.core)
    fields = component_fields(model.responses, scores, np.column_stack(loadings), shares, augmented)
    return GASCA(
        method="GASCA",
        **(fields | named | added),
        groups=[variables[group] for group in found],
        members={name: variables[g] for name, g in zip(fields["scores"], chosen, strict=True)},
        threshold=float(threshold) if groups is None else None,
    )
