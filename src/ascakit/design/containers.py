"""Other libraries' tables as pandas objects: polars, Arrow, Dask, xarray, SciPy, AnnData."""

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit.design.levels import natural_key
from ascakit.design.limits import check_dense_size
from ascakit.design.numeric_text import are_numbers, is_text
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
        raise InputError(
            "The AnnData has no X. To analyse a layer, pass adata.to_df(layer) as the responses "
            "and adata.obs as the design."
        )
    if (chunked := stored(values)) is not None:
        check_dense_size(table.shape)
        values = chunked.read_all()
    elif table.isbacked:
        check_dense_size(table.shape)
        values = values.to_memory() if hasattr(values, "to_memory") else values[:]
    return pd.DataFrame(np.asarray(native(values)), table.obs_names, table.var_names, copy=False)


def _from_dask(table: Any) -> Any:
    table = table.compute()
    # Dask numbers the rows of a file anew in each partition. Such numbers are no ids.
    if table.index.name is None and table.index.dtype.kind == "i" and not table.index.is_unique:
        numbers = table.index.to_numpy()
        if ((numbers == 0) | (np.diff(numbers, prepend=0) == 1)).all():
            return table.reset_index(drop=True)
    return table


def _indexed(table: Any) -> Any:
    """Give an xarray's rows the ids that a coordinate holds as text, if they have no index."""
    if (rows := next(iter(table.sizes), None)) not in table.indexes:
        for name, labels in table.coords.items():
            if labels.dims == (rows,) and labels.dtype.kind in "OSU" and pd.Index(labels).is_unique:
                return table.swap_dims({rows: name})
    return table


def _from_xarray(table: Any) -> Any:
    table = _indexed(table)
    if _is_instance(table, "xarray", "DataArray"):
        labelled = table.indexes or (table.ndim == 1 and table.name is not None)
        return table.to_pandas() if table.ndim in (1, 2) and labelled else table.to_numpy()
    if len(table.sizes) != 1:
        raise InputError(
            f"The Dataset has the dimensions {listing(table.sizes)}, and a table has only its "
            f"samples. Pass one of its arrays, such as dataset[{next(iter(table), '')!r}]."
        )
    return table.reset_coords(drop=True).to_dataframe()[list(table)]


def native(table: Any) -> Any:
    """Convert another library's table to pandas or NumPy. Anything else comes back as it is."""
    if type(table) in (pd.DataFrame, np.ndarray):
        return table
    if _is_instance(table, "polars", "LazyFrame"):
        table = table.collect()
    if _is_instance(table, "polars", "Series"):
        table = table.to_frame()
    if _is_instance(table, "polars", "DataFrame"):
        return _from_polars(table)
    if _is_instance(table, "anndata", "AnnData"):
        return _from_anndata(table)
    if _is_instance(table, "dask.dataframe", "DataFrame", "Series"):
        return _from_dask(table)
    if _is_instance(table, "xarray", "DataArray", "Dataset"):
        return _from_xarray(table)
    if _is_instance(table, "pyarrow", "Table"):
        return table.to_pandas()
    if _is_instance(table, "scipy.sparse", "sparray", "spmatrix"):
        check_dense_size(table.shape)
        return table.toarray()
    return table if (stored_table := stored(table)) is None else stored_table.load()


def annotations(table: Any) -> pd.DataFrame | None:
    """Return the table of samples that an AnnData carries, or None for any other table."""
    if not _is_instance(table, "anndata", "AnnData"):
        return None
    # Saving turns text into categories, which then do not say that its numbers are labels.
    kinds = table.obs.select_dtypes("category").dtypes.items()
    text = (name for name, kind in kinds if not kind.ordered and is_text(kind.categories))
    numbers = [name for name in text if are_numbers(table.obs[name].cat.categories)]
    obs: pd.DataFrame = table.obs.astype(dict.fromkeys(numbers, object)) if numbers else table.obs
    return obs


def has_row_labels(table: Any) -> bool:
    """Tell whether a table's rows have labels: it has an index, or holds a column with one."""
    if isinstance(table, pd.DataFrame | pd.Series | np.ndarray | list):
        return isinstance(table, pd.DataFrame | pd.Series)
    if _is_instance(table, "xarray", "DataArray", "Dataset"):
        table = _indexed(table)
        return next(iter(table.sizes), None) in table.indexes
    if _is_instance(table, "pyarrow", "Table"):
        return bool((table.schema.pandas_metadata or {}).get("index_columns"))
    if isinstance(table, Mapping):
        return any(map(has_row_labels, table.values()))
    indexed = _is_instance(table, "dask.dataframe", "DataFrame", "Series")
    return indexed or annotations(table) is not None


def method_to_pandas(table: Any) -> str | None:
    """Name the method that makes a pandas object of another library's table."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return None
    methods = ("to_pandas", "to_df", "to_data_frame", "compute")
    method = next((name for name in methods if hasattr(type(table), name)), None)
    return None if method == "compute" and not has_row_labels(table) else method
