"""Predict all folds, by downdates or inner products where those spare a refit of each."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import groupby

import numpy as np

from ascakit._groups import first_rows, spans
from ascakit._linalg import column_squares, compressed, row_products
from ascakit._progress import ProgressOption
from ascakit._repetitions import repeated
from ascakit._tolerances import ROUNDING
from ascakit._types import Floats, Ints
from ascakit.factorize import ASCAModel
from ascakit.inference.uncertainty.leave_one_out import (
    BATCH_ENTRIES,
    SAFE_SHARE,
    Downdates,
    downdating_pays,
    only_rescales,
)
from ascakit.methods.validation.folds import Fold, Prediction, Tally

_RIDGE = 1e-14  # of the trace; it lets rows repeat
_CHUNK_ENTRIES = 1 << 15
_LEAST_SHARING = 16

Rows = tuple[Floats, Floats]


def _weighted_products(values: Floats, weights: Floats) -> Floats:
    """Return ``values * weight @ values.T`` for each row of weights."""
    n_rows = len(values)
    if len(weights) < _LEAST_SHARING:
        return np.stack([row_products(values * np.sqrt(weight)) for weight in weights])
    products = np.zeros((n_rows, n_rows, len(weights)))
    for chunk in spans(values.shape[1], max(_CHUNK_ENTRIES // n_rows, 256)):
        part, weight = values[:, chunk].copy(), weights[:, chunk].T.copy()
        for row in range(n_rows):
            products[row, row:] += (part[row] * part[row:]) @ weight
    upper = products.transpose(2, 0, 1)
    return upper + np.triu(upper, 1).swapaxes(1, 2)


def _rescaled(values: Floats, power: float | Floats, folds: Sequence[Fold]) -> Iterator[Rows]:
    """Scale centred, wide data by each fold's own standard deviations, and compress them."""
    total, apart = column_squares(values), []
    weights = np.empty((len(folds), len(total)))
    for weight, fold in zip(weights, folds, strict=True):
        out, train = values[fold.out], fold.train
        size = len(train)
        train_ss = total - column_squares(out) - np.square(out.sum(axis=0)) / size
        unsafe = np.flatnonzero(train_ss < SAFE_SHARE * total)
        # The centre of all rows may lie far from that of the training rows.
        shifted = values[:, unsafe] - values[train[0], unsafe]
        train_ss[unsafe] = size * shifted[train].var(axis=0)
        # A variable that is constant in the training rows counts for nothing.
        train_ss[train_ss <= ROUNDING**2 * total] = np.inf
        weight[:] = (total / train_ss * ((size - 1) / (len(values) - 1))) ** power
        apart.append(shifted * np.sqrt(weight[unsafe]))
        weight[unsafe] = 0
    for fold, shared, extra in zip(folds, _weighted_products(values, weights), apart, strict=True):
        # Only the training rows are factorised: a left-out outlier would drown them.
        train = fold.train
        products = (shared + extra @ extra.T)[train]
        inner = products[:, train]
        inner[np.diag_indices(len(inner))] += _RIDGE * inner.trace() or 1
        root = np.asarray(np.linalg.cholesky(inner))
        yield root, np.asarray(np.linalg.solve(root, products[:, fold.out])).T


def _chosen(values: Floats, folds: Sequence[Fold]) -> Iterator[Rows]:
    return ((values[fold.train], values[fold.out]) for fold in folds)


def _stacked(rows_of: Callable[[Sequence[Fold]], Iterator[Rows]], folds: Sequence[Fold]) -> Tally:
    """Predict the folds of each kind as one stack of data sets."""
    tallies = []
    for _, group in groupby(zip(folds, rows_of(folds), strict=True), lambda pair: pair[0].kind):
        alike, rows = zip(*group, strict=True)
        tally = alike[0].predict(*map(np.stack, zip(*rows, strict=True)))
        tallies.append(tally.unstacked(np.concatenate([fold.out for fold in alike])))
    return Tally.gathered(tallies)


def _refitted(model: ASCAModel, fold: Fold) -> Tally:
    return fold.predict(*fold.preprocessed(model))


def _without_preprocessing(values: Floats, fold: Fold) -> Tally:
    return fold.predict(values[..., fold.train, :], values[..., fold.out, :])


def _downdated(job: Prediction, table: Downdates, rows: Ints) -> Tally:
    """Predict each row of a batch from the cell means and the scatter of the others."""
    roots = np.sqrt(table.counts - (np.arange(len(table.counts)) == table.cell[rows[0]]))
    train = np.hstack([roots[:, None] * table.means_without(rows), table.roots_without(rows)])
    # The rows of the scatter have no weight in any cell.
    padding = 0, len(table.root)
    summary = np.pad(first_rows(table.cell), padding), np.pad(roots, padding)
    scales, fold = table.scales(rows), Fold(job, rows[:1])
    return fold.predict(train * scales, table.values[rows, None] * scales, summary).unstacked(rows)


def _by_downdates(
    job: Prediction,
    table: Downdates,
    otherwise: Callable[[Fold], Tally],
    progress: ProgressOption = False,
    executor: Executor | None = None,
) -> Tally:
    work = partial(_downdated, job, table)
    unsafe = [otherwise(Fold(job, row)) for row in np.flatnonzero(~table.safe)[:, None]]
    safe = repeated(work, table.batches(), "Batches of folds", progress, executor)
    return Tally.gathered([*unsafe, *safe])


def _needs_refits(model: ASCAModel) -> bool:
    data = model.decomposition
    in_products = data.wide and data.residual_ss > SAFE_SHARE * data.total_ss
    return not only_rescales(model) or (bool(model.pipeline.scalings) and not in_products)


def predict_folds(
    model: ASCAModel, folds: list[Fold], progress: ProgressOption, executor: Executor | None
) -> Tally:
    """Predict every fold's left-out rows.

    A centre that all rows share does no harm: it cancels with each fold's own intercept.
    """
    data, cell, refit = model.decomposition, model.design.space.cell, partial(_refitted, model)
    if only_rescales(model) and downdating_pays(data.shape, cell, len(folds)):
        table = Downdates.of(model.preprocessing.apply(model.responses), cell, data.scale_power)
        return _by_downdates(folds[0].job, table, refit, progress, executor)
    if _needs_refits(model):
        return Tally.gathered(repeated(refit, folds, "Folds", progress, executor))
    if model.pipeline.scalings:
        rows_of = partial(_rescaled, model.preprocessing.apply(model.responses), data.scale_power)
    else:
        rows_of = partial(_chosen, compressed(data.values()))
    size = data.shape[0] * min(data.shape)
    batches = [folds[part] for part in spans(len(folds), max(BATCH_ENTRIES // size, 1))]
    work = partial(_stacked, rows_of)
    return Tally.gathered(repeated(work, batches, "Batches of folds", progress, executor))


def predict_draws(draws: Floats, folds: list[Fold]) -> Tally:
    """Predict every fold in each of a stack of tables, which need no more preprocessing."""
    job = folds[0].job
    if not downdating_pays(draws.shape, cell := job.design.space.cell, len(folds)):
        return Tally.gathered(_without_preprocessing(draws, fold) for fold in folds)
    each = [
        _by_downdates(job, Downdates.of(y, cell, 0), partial(_without_preprocessing, y))
        for y in draws
    ]
    predicted = [tally.predicted for tally in each if tally.predicted is not None]
    press = np.stack([tally.press for tally in each])
    return Tally(each[0].rows, press, np.stack(predicted) if predicted else None)
