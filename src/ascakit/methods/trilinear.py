"""PARAFASCA: a multilinear model of an interaction."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd

from ascakit._checks import check_count, counted, listing
from ascakit._extras import require
from ascakit._groups import group_means
from ascakit._linalg import column_squares, squared_norm
from ascakit._progress import ProgressOption
from ascakit._result import Section
from ascakit._types import Floats, Ints, Seed
from ascakit.design.summary import levels_of
from ascakit.design.variables import Variable
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Projected
from ascakit.factorize.effects import Effect
from ascakit.factorize.relatives.parafac import (
    Compressed,
    core_consistency,
    fit_parafac,
    least_congruence,
)
from ascakit.factorize.relatives.shared_steps import (
    component_fields,
    model_terms,
    rounding_ss,
    term_fields,
    with_error,
)
from ascakit.factorize.svd import check_enough
from ascakit.inference.resampling.draws import fixed_seed

_CANCELLING = -0.8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Parafasca(Projected):
    """An effect as a sum of products: a profile for each factor, times a loading vector.

    It has the attributes of :class:`Components`, and these. A sample's `scores` are the product
    of its levels' entries in `modes`. Components overlap, so their shares need not add up to
    `fit`.

    Attributes
    ----------
    modes : dict of DataFrame
        For each factor, levels x components. The first carries the components' sizes, and the
        others have unit length, as the loadings do.
    augmented_scores : DataFrame
        The effect plus its error term, regressed on the loadings.
    fit : float
        The share of the array's sum of squares that all components together hold.
    core_consistency : float
        At most 100. Near 100 it supports this number of components. Every mode takes an equal
        part of a component's size for it. It is NaN where a mode has fewer independent directions
        than there are components.
    converged : bool
    notes : tuple of str
        Reasons not to interpret the components one by one.
    seed : int
        Passing it as ``rng`` repeats the fit.
    """

    modes: dict[str, pd.DataFrame]
    fit: float
    core_consistency: float
    converged: bool
    notes: tuple[str, ...]
    seed: int

    def _sections(self) -> Iterator[Section]:
        sizes = [f"{len(mode)} {name}" for name, mode in self.modes.items()]
        known = not np.isnan(self.core_consistency)
        consistency = f"{self.core_consistency:.1f}" if known else "not defined"
        yield f"{self.method} of {self.term}"
        yield from self._reading()
        yield (
            f"{' x '.join(sizes)} x {counted(len(self.loadings), 'variable')}. The fit is "
            f"{100 * self.fit:.1f}%, and the core consistency is {consistency}."
        )
        yield (100 * self.explained_variance_ratio).to_frame("percent").T
        yield from self.notes
        yield f"Repeat with rng={self.seed}."


def _grid(model: ASCAModel, terms: tuple[str, ...]) -> tuple[list[Variable], Ints]:
    """Return the factors that span the array, and each sample's place in its flattened grid."""
    design, name = model.design, " + ".join(terms)
    used = {variable for term in terms for variable in design.terms[term].variables}
    factors = [variable for variable in design.variables.values() if variable.name in used]
    if len(factors) < 2 or not all(factor.is_factor for factor in factors):
        raise ValueError(
            "parafasca needs two crossed factors or more and no covariate, as in 'A:B' or "
            f"'A + A:B'. For {name!r}, use model.sca."
        )
    shape = [len(factor.levels) for factor in factors]
    if (empty := prod(shape) - int(design.levels(sorted(used)).max()) - 1) > 0:
        raise ValueError(
            f"parafasca needs every combination of {listing(f.name for f in factors)}, but "
            f"{empty:,} of {prod(shape):,} have no sample. Drop levels until all are crossed."
        )
    return factors, np.asarray(np.ravel_multi_index([factor.codes for factor in factors], shape))


def _notes(array: Compressed, modes: list[Floats], *, converged: bool) -> Iterator[str]:
    count = modes[0].shape[1]
    # Kruskal's condition, with the most that each mode's rank allows.
    unique = sum(min(size, count) for size in array.core.shape) >= 2 * count + len(modes) - 1
    if count > 1 and array.is_matrix:
        yield (
            "A mode has a single direction, as a centred factor of two levels does. The "
            "components are then not unique, and those of a PCA are given."
        )
    elif count > 1 and not unique:
        yield "The factors have too few levels for this many components to be surely unique."
    if least_congruence(modes) < _CANCELLING:
        yield "Two components largely cancel each other, so neither means much. Fit fewer."
    if not converged:
        yield "The fit did not converge. Fit fewer components."


def parafasca(
    model: ASCAModel,
    term: str,
    n_components: int,
    *,
    n_starts: int = 10,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> Parafasca:
    """Describe an interaction by a profile for each of its factors (PARAFASCA).

    The effect is arranged as levels x levels x variables, in which every cell counts once, and
    is fitted by PARAFAC. It needs the extra ``tensorly``.

    Parameters
    ----------
    model : ASCAModel
        A fit from :func:`ascakit.asca`.
    term : str
        An interaction of crossed factors, or a sum such as ``"A + A:B"``.
    n_components : int
        They are fitted together, so each changes with their number.
    n_starts : int
        The number of random starts. The most promising one is run until it converges.
    rng, progress : optional
        As in :func:`ascakit.permutation_test`.

    Returns
    -------
    Parafasca

    References
    ----------
    Jansen et al. (2008), J. Chemometrics 22:114. Bro & Kiers (2003), J. Chemometrics 17:274.

    Examples
    --------
    >>> import ascakit as ak
    >>> levels, effects = {"dose": 4, "day": 5}, {"dose:day": 1}
    >>> data = ak.datasets.simulate("dose * day", levels, effects=effects, rng=0)
    >>> model = ak.asca(data.responses, "dose * day", data.design)
    >>> result = ak.parafasca(model, "dose:day", 1, rng=0)
    >>> result.modes["day"].shape, round(result.core_consistency)
    ((5, 1), 100)
    """
    require("tensorly", package="tensorly", extra="tensorly")
    terms = model_terms("parafasca", model, term)
    count, tries = check_count("n_components", n_components), check_count("n_starts", n_starts)
    factors, cell = _grid(model, terms)
    effect, named = Effect.of(model.design, model.decomposition, terms), term_fields(model, terms)
    cells = group_means(effect.spread, cell) @ effect.core
    if (total := squared_norm(cells)) <= rounding_ss(model) * len(cells):
        raise ValueError(f"{named['term']!r} is zero in every variable, so it has no components.")
    array = cells.reshape(*(len(factor.levels) for factor in factors), -1)
    small, seed = Compressed.of(array), fixed_seed(rng)
    check_enough(count, small.most_components, repr(named["term"]))
    draw = np.random.default_rng(seed).standard_normal
    starts = [[draw((rows, count)) for rows in small.core.shape] for _ in range(tries)]
    modes, converged = fit_parafac(small, starts, progress)

    *profiles, loadings = modes
    pairs = list(zip(factors, profiles, strict=True))
    scores = np.prod([profile[factor.codes] for factor, profile in pairs], axis=0)
    scattered, added = with_error(model, terms)
    augmented = scattered.times(np.asarray(np.linalg.pinv(loadings)).T)
    shares = column_squares(modes[0]) / total
    fields = component_fields(model.responses, scores, loadings, shares, augmented)
    names = fields["scores"].columns
    return Parafasca(
        method="PARAFASCA",
        **(fields | named | added),
        modes={f.name: pd.DataFrame(m, levels_of(f), names) for f, m in pairs},
        fit=1 - squared_norm(cells - group_means(scores, cell) @ loadings.T) / total,
        core_consistency=core_consistency(array, modes),
        converged=converged,
        notes=tuple(_notes(small, modes, converged=converged)),
        seed=seed,
    )
