"""Other libraries' tables as pandas objects: polars, SciPy's sparse matrices and AnnData."""

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from ascakit.design.levels import natural_key
from ascakit.design.limits import check_dense_size
from ascakit.design.stored import stored


def _is_instance(table: Any, module: str, *classes: str) -> bool:
    """Test a type without importing its library: whoever holds such a table has done that."""
    if sys.modules.get(module) is None:
        return False
    # Importing waits for any other thread that is still loading the library.
    library = import_module(module)
    return isinstance(table, tuple(getattr(library, name) for name in classes))


def _polars_column(column: Any) -> Any:
    if _is_instance(column.dtype, "polars", "Enum"):
        return pd.Categorical(column.to_list(), column.dtype.categories.to_list())
    if _is_instance(column.dtype, "polars", "Categorical"):
        levels = sorted(column.drop_nulls().unique().to_list(), key=lambda x: (natural_key(x), x))
        return pd.Categorical(column.to_list(), levels)
    if column.dtype.is_float() or column.dtype.is_integer():
        return column.to_numpy()
    return column.to_list()


def _from_polars(table: Any) -> pd.DataFrame:
    # polars' own to_pandas needs pyarrow.
    if all(dtype.is_float() for dtype in set(table.dtypes)):
        return pd.DataFrame(table.to_numpy(), columns=table.columns, copy=False)
    return pd.DataFrame({column.name: _polars_column(column) for column in table.get_columns()})


def _from_anndata(table: Any) -> pd.DataFrame:
    if (values := table.X) is None:
        raise ValueError(
            "The AnnData has no X. To analyse a layer, pass adata.to_df(layer) as the responses "
            "and adata.obs as the design."
        )
    if table.isbacked:
        check_dense_size(table.shape)
        values = values.to_memory() if hasattr(values, "to_memory") else values[:]
    return pd.DataFrame(np.asarray(native(values)), table.obs_names, table.var_names, copy=False)


def native(table: Any) -> Any:
    """Convert another library's table to pandas or NumPy. Anything else comes back as it is."""
    if _is_instance(table, "polars", "LazyFrame"):
        table = table.collect()
    if _is_instance(table, "polars", "Series"):
        table = table.to_frame()
    if _is_instance(table, "polars", "DataFrame"):
        return _from_polars(table)
    if _is_instance(table, "anndata", "AnnData"):
        return _from_anndata(table)
    if _is_instance(table, "scipy.sparse", "sparray", "spmatrix"):
        check_dense_size(table.shape)
        return table.toarray()
    return table if (found := stored(table)) is None else found.load()


def annotations(table: Any) -> pd.DataFrame | None:
    """Return the table of samples that an AnnData carries, or None for any other table."""
    return table.obs if _is_instance(table, "anndata", "AnnData") else None


def has_row_labels(table: Any) -> bool:
    """Tell whether a table's rows have labels: it is, or holds, a pandas object."""
    if isinstance(table, Mapping):
        return any(isinstance(column, pd.Series) for column in table.values())
    return isinstance(table, pd.DataFrame | pd.Series) or annotations(table) is not None
