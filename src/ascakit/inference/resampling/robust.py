"""The robust test, which holds its level when the noise differs between units.

An F's numerator holds each unit's own squared norm, so unequal noise biases it, the more so the
more variables there are. This statistic adds only products of different units, and its null
distribution flips the units' signs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascakit._groups import spans
from ascakit._linalg import row_squares, squared_norm, without
from ascakit._types import Floats, Ints
from ascakit.factorize.streamed import RowBlocks
from ascakit.inference.resampling.cell_flips import cell_flips
from ascakit.inference.resampling.column_flips import LocalBases, column_flips
from ascakit.inference.resampling.engine import Trial
from ascakit.inference.resampling.evidence import Evidence
from ascakit.inference.resampling.hollow import HollowForm
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.passes import Flips, PackedSigns, PassTrial, SignBits
from ascakit.inference.resampling.rows import UnitRows
from ascakit.inference.resampling.shuffling import Shared
from ascakit.inference.resampling.tiles import tile_flips

_ALWAYS_TILED_ROWS = 300
_ROWS_PER_CELL_FOR_SUMS = 8
# With this many rows and no leverage above this, sums by column differ from tiles by under 1e-4.
_MANY_ROWS, _SLIGHT_LEVERAGE = 3000, 0.01
_ROUNDING = 1e-13
_SCALING_MARGIN = 25
_SAMPLED_CONTRASTS = 12
_LEAST_CONTRAST_KEPT = 0.5
_BLOCK_ENTRIES = 1 << 16


def _cells_pay(rows: UnitRows, n_variables: int) -> bool:
    """Tell whether to flip sums by cell. With very many cells, tiles give the same for less."""
    n_rows, n_cells, df = rows.n_clusters, len(rows.counts), rows.hypothesis.df
    return n_cells**2 * (n_variables + df) < 2 * n_rows**2


def _paying_bases(rows: UnitRows, n_variables: int, shared: Shared) -> LocalBases | None:
    """Return the bases for sums by column, if a draw then has fewer steps than pairs."""
    hypothesis, n_rows = rows.hypothesis, rows.n_clusters
    twice = 2 * (hypothesis.space.rank - hypothesis.df)
    width = n_variables + twice
    # Sums by column differ a little from tiles, so a narrow gain counts only if that is slight.
    clearly = (hypothesis.df + twice) * width < n_rows
    slight = n_rows > _MANY_ROWS and hypothesis.space.leverages.max() < _SLIGHT_LEVERAGE
    if not (clearly or slight):
        return None
    if (key := ("local bases", hypothesis.space, rows.selection.tobytes())) not in shared:
        shared[key] = LocalBases.of(rows)
    bases: LocalBases = shared[key]
    return bases if clearly or bases.n_weights * width < n_rows / 2 else None


def _flips(hypothesis: Hypothesis, form: HollowForm, evidence: Evidence, shared: Shared) -> Flips:
    """Choose between sums of the rows, which suit tall data, and tiles of their pairs."""
    rows, data, basis = form.rows, evidence.data, hypothesis.basis

    def own_squares() -> Floats:
        return rows.take(data.by_row(data.kept_rows(basis, lambda _: row_squares)))

    tall = rows.n_clusters > _ALWAYS_TILED_ROWS and not evidence.uses_gram
    if tall and isinstance(rows, UnitRows):
        if rows.n_clusters >= _ROWS_PER_CELL_FOR_SUMS * len(rows.edges):
            if isinstance(data, RowBlocks) or _cells_pay(rows, data.shape[1]):
                return cell_flips(form, rows, data, own_squares(), shared)
        elif bases := _paying_bases(rows, data.shape[1], shared):
            return column_flips(form, rows, data, own_squares(), bases)
    return tile_flips(form, evidence, basis, shared)


def _as_noisiest_group(squares: Floats, groups: Ints) -> tuple[Floats, float]:
    """Scale squared residuals up to the noisiest group's, as far as the groups really differ.

    Also return how many rows their mean then rests on.
    """
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    means, overall = np.bincount(groups, squares) / sizes, squares.mean()
    within = np.square(squares - means[groups]).sum() / max(len(squares) - len(sizes), 1)
    between = np.mean(np.square(means - overall) - within / sizes)
    if between <= 0 or len(sizes) == len(squares):
        return squares, len(squares)
    trust = between / (between + within / sizes)
    shrunk = overall + trust * (means - overall)
    top = shrunk.argmax()
    support = 1 / (trust[top] / sizes[top] + (1 - trust[top]) / len(squares))
    return squares * (shrunk[top] / np.maximum(shrunk, _ROUNDING * overall))[groups], support


def _donor_squares(
    hypothesis: Hypothesis, form: HollowForm, evidence: Evidence
) -> tuple[Floats, float]:
    """Return what a lone row's own squared noise might be: that of any other row."""
    rows, others = form.rows, ~form.lone
    squares = rows.take(evidence.residual_squares())[others] / rows.residual_share[others]
    return _as_noisiest_group(np.maximum(squares, 0), hypothesis.groups[rows.selection][others])


def scaling_matters(n_units: int, n_variables: int) -> bool:
    """Tell whether the bias of `scaling_bias` can be noticed: it grows as sqrt(p) / n."""
    return n_variables > n_units**2 / _SCALING_MARGIN


def _variance_contrast_kept(hypothesis: Hypothesis) -> float:
    """Return how much of a difference in noise between the term's levels shows in residuals."""
    rows, df = UnitRows(hypothesis), hypothesis.df
    contrasts = (rows.term @ np.eye(df, min(df, _SAMPLED_CONTRASTS))).T
    shown = sum(contrast @ (rows.reach(contrast) / rows.kept) for contrast in contrasts)
    return max(float(shown) / len(contrasts), _LEAST_CONTRAST_KEPT)


def scaling_bias(hypothesis: Hypothesis, form: HollowForm, evidence: Evidence) -> float:
    """Estimate what dividing each variable by its own spread has added to the statistic.

    A variable's sum of squares about its mean is a little smaller when two noisy samples agree,
    so their product then gets more weight. Under equal noise this cancels; otherwise it does not.
    """
    data, rows = evidence.data, form.rows
    if evidence.sensitivity is None:
        return 0.0
    space, bias = hypothesis.space, 0.0
    term, term_rows, nuisance = data.rows(hypothesis.basis), rows.term, rows.nuisance
    kept = np.maximum(1 - space.leverages[space.cell] + row_squares(term), _ROUNDING)
    sizes = (np.bincount(hypothesis.units.of_sample) / kept)[:, None]
    step = max(_BLOCK_ENTRIES // len(term), 1)
    for block in spans(len(evidence.sensitivity), step):
        noise = term @ (hypothesis.basis.T @ data.coordinates[:, block])
        noise += data.residuals[:, block]
        noise *= noise
        noise *= sizes
        noise *= np.sqrt(evidence.sensitivity[block])
        noise = without(nuisance, rows.take(noise))
        bias += squared_norm(term_rows.T @ noise) - form.own_part(rows.own_products(noise))
    return bias / _variance_contrast_kept(hypothesis) ** 2


@dataclass(frozen=True)
class _WithDraws:
    """Hands a batch's draws on beside what a pass makes of its signs. Equal for the same pass."""

    step: Callable[[SignBits], Any]

    def __call__(self, draws: tuple[SignBits, Floats]) -> tuple[Any, SignBits, Floats]:
        return self.step(draws[0]), *draws


def _lone_rows(
    hypothesis: Hypothesis, form: HollowForm, evidence: Evidence, own: Floats
) -> tuple[float, Callable[[SignBits, Floats], Floats]]:
    """Return what the lone rows' squares add to the statistic, and what they add to draws.

    In a draw each takes the square of a donor, and the donors' mean varies with the signs.
    """
    weights = form.lone_weights
    donors, support = _donor_squares(hypothesis, form, evidence)
    observed = float(weights @ (own[form.lone] - donors.mean()))
    donors -= donors.mean()
    of_mean = np.zeros(len(form.lone))
    of_mean[~form.lone] = donors * weights.sum() / np.sqrt(len(donors) * support)

    def null(signs: SignBits, picks: Floats) -> Floats:
        picked = donors[(picks * len(donors)).astype(np.intp)]
        return np.asarray(picked @ weights + signs.total(of_mean))

    return observed, null


def robust_trial(
    hypothesis: Hypothesis,
    form: HollowForm,
    evidence: Evidence,
    bias: float,
    wanted: int,
    seed: int,
    shared: Shared,
) -> Trial:
    """Set up the test. Its statistic is about F - 1: an excess over the error's mean square."""
    own, step, finish, room = _flips(hypothesis, form, evidence, shared)
    ss, n_lone = evidence.ss(hypothesis.basis), len(form.lone_weights)
    rounding = _ROUNDING * abs(ss + evidence.residual_ss)
    error = max(evidence.data.residual_ss, rounding) / hypothesis.space.residual_df
    unit = hypothesis.df * error or np.inf
    # Residuals are a little tamer than the noise that they stand for, as in Student's t.
    widening, spread = np.sqrt(1 + 1 / form.error_df), evidence.spread
    of_lone, lone_null = _lone_rows(hypothesis, form, evidence, own) if n_lone else (0.0, None)
    observed = ss - form.own_part(own) + of_lone - bias

    def statistic(moments: tuple[Any, SignBits, Floats]) -> Floats:
        found, signs, uniform = moments
        null, heavy = finish(found)
        null = widening * (
            null if heavy is None else null + heavy.added(signs, uniform[:, n_lone:])
        )
        if lone_null is not None:
            null += lone_null(signs, uniform[:, :n_lone])
        null *= spread
        return np.where(np.abs(null - observed) <= rounding, observed, null) / unit

    n_clusters = form.rows.n_clusters
    draws = PackedSigns(n_clusters, n_lone + 2, wanted, seed, room)
    return PassTrial(observed / unit, draws, _WithDraws(step), statistic, (n_clusters, 1), room)
