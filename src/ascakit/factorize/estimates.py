"""Each variable's estimates of linear functions, with NaN for what is not estimable."""

from collections.abc import Iterator

import numpy as np

from ascakit._linalg import row_squares
from ascakit._structured import Matrix
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design
from ascakit.design.estimability import Estimands, is_estimable
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.missing.downdates import Downdates, in_cells
from ascakit.factorize.missing.lost_levels import LostLevels
from ascakit.factorize.missing.submodel import Submodel
from ascakit.factorize.partition import Partition


def rank_deficient(
    design: Design, data: Partition, of: str = ""
) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Yield batches of the variables whose observed rows have a null space.

    A batch has their columns, their fits as rank x variables, and variables x rank x any null
    vectors. Unobserved levels of random terms leave none, unless that term is the one asked `of`.
    """
    if data.missing_mask is None or data.observed_df is None:
        return
    deficient = np.flatnonzero(
        (~data.missing_mask).sum(axis=0) - data.observed_df < design.space.rank
    )
    if not len(deficient):
        return
    missing_mask = data.missing_mask[:, deficient]
    lost = LostLevels(design, missing_mask, (name for name in design.random_loadings if name != of))
    for downdate in Downdates(missing_mask, Submodel.of(design.space)):
        columns = deficient[downdate.columns]
        fits, null = lost.solved(downdate, data.table.coordinates.T[columns, :, None])
        yield columns, fits[..., 0].T, null


def estimable_in(estimator: Matrix, null: Floats) -> Bools:
    """Mark the estimable functions x variables, given variables x rank x any null vectors."""
    squares = np.square(in_cells(estimator, null)).sum(axis=2)
    return is_estimable(squares, row_squares(estimator)[:, None])


def estimates(
    design: Design, data: Decomposition, functions: Estimands, of: str = ""
) -> tuple[Floats, str]:
    """Return functions x variables, and a note that explains any NaN."""
    values = np.asarray(functions.estimator @ data.coordinates)
    for columns, fits, null in rank_deficient(design, data, of):
        estimable = estimable_in(functions.estimator, null)
        values[:, columns] = np.where(estimable, functions.estimator @ fits, np.nan)
    values[~functions.estimable] = np.nan
    return values, functions.note(~functions.estimable[:, None], np.isnan(values))
