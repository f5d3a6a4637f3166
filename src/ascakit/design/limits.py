"""The sizes above which a request is refused, before anything large is allocated."""

from math import prod

from ascakit._checks import InputError

MOST_COLUMNS = 10_000
MOST_CODING_ENTRIES = 250_000_000
MOST_DENSE_ENTRIES = 1_000_000_000


def _gigabytes(entries: int) -> str:
    return f"{8e-9 * entries:,.1f} GB"


def model_fits(samples: int, cells: int, columns: int) -> bool:
    """Tell whether a model is within the limits. Its cells are factorised; its samples are not."""
    return (
        columns <= MOST_COLUMNS
        and cells * columns <= MOST_CODING_ENTRIES
        and samples * columns <= MOST_DENSE_ENTRIES
    )


def oversized_model(rows: int, columns: int, cause: str) -> ValueError:
    """Build the error for a coding matrix that is too large."""
    return InputError(
        f"The model needs a coding matrix of at least {rows:,} x {columns:,} "
        f"({_gigabytes(rows * columns)}, and several times that to fit it); the limits are "
        f"{MOST_COLUMNS:,} columns and {_gigabytes(MOST_DENSE_ENTRIES)}, or "
        f"{_gigabytes(MOST_CODING_ENTRIES)} of distinct rows. {cause}"
    )


def id_question(name: str, n_levels: int) -> str:
    """Name the usual reason why a model is too large."""
    return f"Is {name!r}, with {n_levels:,} levels, a sample id or a covariate?"


def check_dense_size(shape: tuple[int, ...]) -> None:
    """Refuse to expand a sparse or stored matrix that would fill the memory."""
    if (entries := prod(map(int, shape))) > MOST_DENSE_ENTRIES:
        raise InputError(
            f"The responses are {' x '.join(f'{size:,}' for size in shape)}. Centring makes them "
            f"dense: {_gigabytes(entries)}, and several times that to fit them; the limit is "
            f"{_gigabytes(MOST_DENSE_ENTRIES)}. Are the rows single cells? Sum them for each "
            "sample, or keep fewer variables. If the memory is there, pass a dense array."
        )
