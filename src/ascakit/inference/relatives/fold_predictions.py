"""ANOVA-PLS in every fold: from shared inner products where that is exact, else by refitting."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from ascakit._groups import spans
from ascakit._linalg import column_squares, compressed, row_products
from ascakit._progress import ProgressOption
from ascakit._repetitions import repeated
from ascakit._types import Floats, Ints
from ascakit.factorize import ASCAModel
from ascakit.inference.relatives.held_out import Fold, Tally, gathered
from ascakit.preprocess.scaling import Auto, Pareto

# A smaller share of a sum of squares keeps too few digits as a difference, or in inner products.
_SAFE_SHARE = 1e-5
_ROUNDING = 1e-28
_RIDGE = 1e-14  # of the trace; it lets rows repeat
_BATCH_ENTRIES, _BLOCK_ENTRIES = 1 << 19, 1 << 15
_LEAST_SHARING = 16

Rows = tuple[Floats, Floats]


def _in_cell_order(fold: Fold) -> Fold:
    """Sort the rows, so that folds with the same maps have the same design."""
    train, out = (np.argsort(fold.cell[rows], kind="stable") for rows in (fold.train, fold.out))
    groups = None if fold.groups is None else fold.groups[out]
    return replace(fold, train=fold.train[train], out=fold.out[out], groups=groups)


def _weighted_products(values: Floats, weights: Floats) -> Floats:
    """Return ``values * weight @ values.T`` for each row of weights."""
    n_rows = len(values)
    if len(weights) < _LEAST_SHARING:
        return np.stack([row_products(values * np.sqrt(weight)) for weight in weights])
    products = np.zeros((n_rows, n_rows, len(weights)))
    for block in spans(values.shape[1], max(_BLOCK_ENTRIES // n_rows, 256)):
        part, weight = values[:, block].copy(), weights[:, block].T.copy()
        for row in range(n_rows):
            products[row, row:] += (part[row] * part[row:]) @ weight
    upper = products.transpose(2, 0, 1)
    return upper + np.triu(upper, 1).swapaxes(1, 2)


def _rescaled(values: Floats, power: float | Floats, folds: Sequence[Fold]) -> Iterator[Rows]:
    """Scale centred, wide data by each fold's own standard deviations, and compress them."""
    total, apart = column_squares(values), []
    weights = np.empty((len(folds), len(total)))
    for weight, fold in zip(weights, folds, strict=True):
        out, size = values[fold.out], len(fold.train)
        left = total - column_squares(out) - np.square(out.sum(axis=0)) / size
        unsafe = np.flatnonzero(left < _SAFE_SHARE * total)
        # The centre of all rows may lie far from that of the training rows.
        shifted = values[:, unsafe] - values[fold.train[0], unsafe]
        left[unsafe] = size * shifted[fold.train].var(axis=0)
        # A variable that is constant in the training rows counts for nothing.
        left[left <= _ROUNDING * total] = np.inf
        weight[:] = (total / left * ((size - 1) / (len(values) - 1))) ** power
        apart.append(shifted * np.sqrt(weight[unsafe]))
        weight[unsafe] = 0
    for fold, shared, own in zip(folds, _weighted_products(values, weights), apart, strict=True):
        # Only the training rows are factorised: a left-out outlier would drown them.
        products = (shared + own @ own.T)[fold.train]
        inner = products[:, fold.train]
        inner[np.diag_indices(len(inner))] += _RIDGE * inner.trace() or 1
        root = np.asarray(np.linalg.cholesky(inner))
        yield root, np.asarray(np.linalg.solve(root, products[:, fold.out])).T


def _chosen(values: Floats, folds: Sequence[Fold]) -> Iterator[Rows]:
    return ((values[fold.train], values[fold.out]) for fold in folds)


def _stacked(
    rows_of: Callable[[Sequence[Fold]], Iterator[Rows]],
    count: int,
    classes: Ints | None,
    folds: Sequence[Fold],
) -> list[Tally]:
    """Predict the folds that share their maps as one stack of data sets."""
    alike: dict[int, list[tuple[Fold, Floats, Floats]]] = defaultdict(list)
    for fold, rows in zip(folds, rows_of(folds), strict=True):
        alike[id(fold.maps)].append((fold, *rows))
    tallies = {}
    for group in alike.values():
        own, train, out = zip(*group, strict=True)
        found = own[0].predict(np.stack(train), np.stack(out), count, classes)
        for i, fold in enumerate(own):
            predicted = None if found.predicted is None else found.predicted[i]
            tallies[fold] = Tally(found.press[i], predicted)
    return [tallies[fold] for fold in folds]


def _refitted(model: ASCAModel, count: int, classes: Ints | None, fold: Fold) -> Tally:
    return fold.predict(*fold.preprocessed(model), count, classes)


def _needs_refits(model: ASCAModel) -> bool:
    data, scalings = model.decomposition, model.pipeline.scalings
    learns = any(learned is not None for _, learned in model.preprocessing.steps)
    by_sd = all(type(scaling) in (Auto, Pareto) for scaling in scalings)
    in_products = by_sd and data.wide and data.residual_ss > _SAFE_SHARE * data.total_ss
    return learns or model.responses.incomplete or (bool(scalings) and not in_products)


def predict_folds(
    model: ASCAModel,
    folds: list[Fold],
    count: int,
    classes: Ints | None,
    progress: ProgressOption,
    executor: Executor | None,
) -> Tally:
    """Predict every fold's left-out rows.

    A centre that all rows share does no harm: it cancels with each fold's own intercept.
    """
    if _needs_refits(model):
        predict = partial(_refitted, model, count, classes)
        return gathered(folds, list(repeated(predict, folds, "Folds", progress, executor)))
    data = model.decomposition
    if model.pipeline.scalings:
        rows_of = partial(_rescaled, model.preprocessing.apply(model.responses), data.scale_power)
    else:
        rows_of = partial(_chosen, compressed(data.values()))
    folds, size = [*map(_in_cell_order, folds)], data.shape[0] * min(data.shape)
    batches = [folds[part] for part in spans(len(folds), max(_BATCH_ENTRIES // size, 1))]
    work = partial(_stacked, rows_of, count, classes)
    tallies = repeated(work, batches, "Batches of folds", progress, executor)
    return gathered(folds, [*chain.from_iterable(tallies)])
