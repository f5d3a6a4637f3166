"""Save and load."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ascakit._checks import InputError
from ascakit.storage import archive
from ascakit.storage.records import Writer, decoded
from ascakit.storage.tables import UnstorableError


def _results_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _results_in(item)
    else:
        yield value


def _encoded(writer: Writer, value: Any, name: str) -> Any:
    try:
        return writer.encode(value)
    except UnstorableError as error:
        raise InputError(f"Cannot save {name}: it holds {error}.") from None


def save(result: Any, path: str | PathLike[str]) -> None:
    """Write a model, or a model and its results, to one file that later releases can load.

    The file holds the responses, the design and the fitted numbers as plain arrays, and no code.
    An earlier file at `path` is replaced only once the new one is whole.

    Parameters
    ----------
    result : model, result or dict
        A model of any kind, or a dict of models, their results, tables, numbers and text. The
        result of :func:`anova` needs its model in the same dict.
    path : str or path
        The file's name, to which nothing is added.

    Raises
    ------
    ValueError
        If something cannot be stored, such as a function of your own among the steps. The error
        names it, and nothing is written.

    See Also
    --------
    load : Reads the file.

    Examples
    --------
    >>> import tempfile
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design)
    >>> test = ak.permutation_test(model, n_permutations=999, rng=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ak.save({"model": model, "test": test}, f"{folder}/mice.ascakit")
    ...     ak.load(f"{folder}/mice.ascakit")["test"].p_values["diet"]
    0.001
    """
    from importlib.metadata import version  # slow to import

    if not isinstance(path, str | PathLike):
        raise TypeError(f"Call save(result, path). The path was a {type(path).__name__}.")
    writer = Writer(list(_results_in(result)))
    # Entries come first, so that an error can name one. The writer remembers them.
    for key, entry in result.items() if isinstance(result, Mapping) else ():
        _encoded(writer, entry, f"the entry {key!r}")
    content = _encoded(writer, result, "this result")
    description = {"written_by": version("ascakit"), "content": content, "records": writer.records}
    archive.write(Path(path), description, writer.arrays)


def load(path: str | PathLike[str]) -> Any:
    """Read what :func:`save` wrote, in this release or an earlier one. No code in it is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    model, result or dict
        What was saved, with the stored numbers. A model takes every call that it took before.

    Raises
    ------
    ValueError
        If the file is damaged, has a newer format, or declares more than 32 GiB of contents or
        256 MiB of description.

    See Also
    --------
    save : Writes the file, and has an example.
    """
    return archive.read(Path(path), decoded)
