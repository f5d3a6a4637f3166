"""Comparing two levels on a component that was estimated from the same data.

The component overfits the errors of the levels' means, so Student's t is far too large. A rotation
test (Langsrud 2005) gives its null distribution: the pair's difference is rotated among the
residuals, the other effects stay as they are, and the component is estimated again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascakit._checks import InputError, component_name, listing
from ascakit._linalg import column_squares, row_squares, without
from ascakit._structured import Matrix, Structured, dense
from ascakit._tolerances import RANK_TOLERANCE, ROUNDING
from ascakit._types import Floats
from ascakit.design import Units
from ascakit.factorize import ASCAModel
from ascakit.factorize.effect_model import EffectModel, refuse_weights
from ascakit.factorize.rebalanced import RebalancedModel
from ascakit.factorize.svd import principal_axes
from ascakit.inference.follow_up.contrasts import ratio
from ascakit.inference.follow_up.pair_tests import (
    PairLayout,
    design_of_pair,
)
from ascakit.inference.follow_up.pairs import Pairs
from ascakit.inference.resampling.engine import ResampledStatistic, Resampling
from ascakit.inference.resampling.linear_hypothesis import replicating_terms, unit_contrast
from ascakit.inference.resampling.rotation import Rotations

# An eigenvalue is found by the log of its odds between two poles, to nine digits.
_WIDEST_LOG_ODDS, _HALVINGS = 128.0, 38
_TINY = 1e-20
# With fewer residual df of its own, a pair uses the pooled residuals of all levels.
_LEAST_OWN_DF = 4
_CURE = "Use variable= in place of component=, or leave out both component= and method=."


def arrowhead_vectors(corner: Floats, border: Floats, diagonal: Floats, number: int) -> Floats:
    """Return the eigenvectors of ``[[corner, border'], [border, diag(diagonal)]]`` as columns.

    `corner` has a value for each matrix, and `border` a column. The matrices are positive
    semidefinite, and `diagonal` descends. `number` counts from 0, the largest eigenvalue. That lies
    between two entries of the diagonal, where it solves the secular equation (Golub 1973).
    """
    if not len(diagonal):
        return np.ones((1, len(corner)))
    size = np.maximum(corner, 0) + diagonal.sum() + np.finfo(float).tiny
    # A zero would hide an eigenvalue in its pole.
    border = np.where(border == 0, _TINY, border / size)
    corner, poles, squares = corner / size, diagonal[:, None] / size, np.square(border)
    low = poles[number] if number < len(poles) else 0.0
    high = poles[number - 1] if number else 2.0
    # Measuring from the nearer end keeps the digits of an eigenvalue that is close to a pole.
    ends = np.vstack([high - poles[:number], low - poles[number:]])
    width, distances = np.maximum(high - low, _TINY), np.empty_like(border)
    log_odds = np.zeros_like(corner)
    for step in _WIDEST_LOG_ODDS / 2 ** np.arange(1, _HALVINGS + 1):
        odds = np.exp(log_odds)
        below_high = width / (1 + odds)
        above_low = below_high * odds
        np.subtract(ends[:number], below_high, out=distances[:number])
        np.add(ends[number:], above_low, out=distances[number:])
        excess = low + above_low - corner - (squares / distances).sum(axis=0)
        log_odds -= np.copysign(step, excess)
    vectors = np.vstack([np.ones_like(corner), border / distances])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=0))


@dataclass(frozen=True, eq=False)
class _Component:
    """One principal axis of the effect ``core = estimator @ coordinates``, counted from 0."""

    estimator: Matrix
    core: Floats
    number: int
    loadings: Floats


@dataclass(frozen=True, eq=False)
class ComponentPair:
    """A difference along a component, with its t statistic and how to resample that."""

    difference: float
    standard_error: float
    df: int
    statistic: ResampledStatistic


def _find_component(
    model: ASCAModel, term: str, pairs: Pairs, choice: Any
) -> tuple[_Component, str]:
    """Find a component of the term's effect, with its interactions with `by`, and name it."""
    design = model.design
    terms = design.resolve(term)
    if pairs.by:
        terms = tuple(
            name
            for name, other in design.terms.items()
            if not other.random
            and other.variables <= {*pairs.factors, *pairs.by}
            and other.variables - {*pairs.by} in (design.terms[t].variables for t in terms)
        )
    effect = " + ".join(terms)
    loadings = model.sca(effect).loadings
    name = component_name(choice)
    if name not in loadings:
        raise InputError(
            f"component={choice!r} is not available: {effect!r} has {listing(loadings)}. "
            "Numbers count from 1."
        )
    estimator, number = design.effect_map(terms).estimator, list(loadings).index(name)
    core = estimator @ model.decomposition.coordinates
    return _Component(estimator, core, number, loadings[name].to_numpy()), f"{name} of {effect}"


def _pair_residuals(model: ASCAModel, units: Units, pairs: Pairs, pair: int) -> tuple[Floats, int]:
    """Return the residuals of the units that hold a pair's samples, and their df."""
    design, data, space = model.design, model.decomposition, units.space
    residuals, rows = data.residuals, np.unique(units.of_sample[pairs.rows(pair)])
    if units.means is not None:
        residuals = without(space.row_basis, units.means @ data.coordinates)
    many_levels = units.means is None and isinstance(space.basis, Structured)
    if many_levels and (pair_design := design_of_pair(design, PairLayout.of(design, pairs, rows))):
        model_basis = pair_design.space.row_basis
    else:
        left, singular, _ = np.linalg.svd(dense(space.row_basis[rows]), full_matrices=False)
        model_basis = left[:, singular > RANK_TOLERANCE]
    if (df := len(rows) - model_basis.shape[1]) >= _LEAST_OWN_DF:
        return without(model_basis, residuals[rows]), df
    return residuals, space.residual_df


def _principal_rows(rows: Floats, most: int) -> Floats:
    """Return orthogonal rows with the same cross-products of columns."""
    squares, loadings = principal_axes(rows, min(most, *rows.shape), rounding=-1)
    return np.asarray((loadings * np.sqrt(squares)).T)


def _null_t(
    rest: Floats, lever: Floats, axes: Floats, number: int, df: int
) -> Callable[[Floats], Floats]:
    """Return the map from a random unit vector u to the t of the re-estimated component.

    The effect of a draw is ``rest + outer(lever, u @ axes)``. With its loadings p and
    ``a = axes @ p``, ``t² = df (a'u)² / (a'a - (a'u)²)``.
    """
    # In this frame u changes only the effect's first row, so its Gram matrix is an arrowhead.
    frame = np.asarray(np.linalg.qr(lever[:, None], mode="complete")[0])
    lever_length, others = lever @ frame[:, 0], frame[:, 1:]
    gram, overlap, squares = rest @ rest.T, rest @ axes.T, row_squares(axes)[:, None]
    diagonal, vectors = np.linalg.eigh(others.T @ gram @ others)
    frame = np.column_stack([frame[:, 0], others @ vectors[:, ::-1]])
    first, overlap = frame.T @ gram @ frame[:, 0], frame.T @ overlap
    diagonal = np.maximum(diagonal[::-1], 0)

    def statistic(bases: Floats) -> Floats:
        u = np.ascontiguousarray(bases[..., 0].T)
        cross_terms, weighted_u = lever_length * (overlap @ u), lever_length * squares * u
        corner = first[0] + 2 * cross_terms[0] + lever_length * np.einsum("ij,ij->j", weighted_u, u)
        vector = arrowhead_vectors(corner, first[1:, None] + cross_terms[1:], diagonal, number)
        a = overlap.T @ vector + vector[0] * weighted_u
        difference_ss = np.einsum("ij,ij->j", a, u) ** 2
        return np.sqrt(ratio(difference_ss, np.maximum(column_squares(a) - difference_ss, 0) / df))

    return statistic


def _one_pair(
    model: ASCAModel, component: _Component, pairs: Pairs, pair: int, resampling: Resampling
) -> ComponentPair:
    """Set up a pair's test, which one set of units with errors of their own must replicate."""
    design, data, contrast = model.design, model.decomposition, pairs.contrast(pair)
    replicates, *others = replicating_terms(design, contrast)
    units = design.units(replicates)
    on_units = unit_contrast(design, units, contrast)
    if others or on_units is None or not units.space.residual_df:
        raise InputError(
            "A test on a component needs one set of replicate units, and these levels of "
            f"{':'.join(pairs.factors)!r} have none, or differ by more than one error term. {_CURE}"
        )
    if units.means is not None:
        contrast = on_units @ units.space.row_basis.T @ units.means
    residuals, df = _pair_residuals(model, units, pairs, pair)
    contrast_norm = float(np.linalg.norm(on_units))
    difference = contrast @ data.coordinates
    lever = component.estimator @ contrast * contrast_norm / (contrast @ contrast)
    rest = component.core - np.outer(lever, difference / contrast_norm)
    axes = _principal_rows(np.vstack([difference / contrast_norm, residuals]), df + 1)
    # t has no unit, but its parts go with the sixth power of the data.
    data_norm = np.sqrt(data.total_ss)
    statistic = _null_t(rest / data_norm, lever, axes / data_norm, component.number, df)

    rounding = ROUNDING * data_norm * contrast_norm
    value = float(difference @ component.loadings)
    standard_error = (
        contrast_norm * float(np.linalg.norm(residuals @ component.loadings)) / np.sqrt(df)
    )
    value *= abs(value) > rounding
    standard_error *= standard_error > rounding
    observed = float(ratio(np.array(abs(value)), np.array(standard_error)))
    rotations = Rotations(df + 1, len(axes), 1, resampling.n_permutations, resampling.seed)
    shape = len(axes) + len(lever), 4
    t = ResampledStatistic(observed, rotations, np.asarray, statistic, shape)
    return ComponentPair(value, standard_error, df, t)


def component_pairs(
    model: EffectModel, term: str, pairs: Pairs, choice: Any, resampling: Resampling
) -> tuple[Iterator[ComponentPair], str]:
    """Set up each estimable pair's test, and name the component."""
    if not isinstance(model, ASCAModel):
        raise InputError(f"A test on a component cannot refit a mixed model in each draw. {_CURE}")
    refuse_weights("A test on a component", model, _CURE)
    if model.responses.incomplete:
        raise InputError(f"Imputed values would distort a test on a component. {_CURE}")
    pooled = model.pipeline.test_notes or model.decomposition.rank_step is not None
    if pooled or isinstance(model, RebalancedModel):
        raise InputError(
            "A test on a component cannot allow for rebalancing, ranks, centring within levels, or "
            f"scaling by anything but the standard deviation. {_CURE}"
        )
    component, name = _find_component(model, term, pairs, choice)
    tested = np.flatnonzero(pairs.estimable).tolist()
    return (_one_pair(model, component, pairs, pair, resampling) for pair in tested), name
