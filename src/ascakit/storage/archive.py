"""The container: a zip file of one JSON description and ``.npy`` arrays, with a checksum."""

import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from secrets import token_hex
from typing import IO, Any

import numpy as np

from ascakit._checks import InputError

Description = dict[str, Any]
Arrays = Mapping[str, np.ndarray]

UPGRADES: list[Callable[[Description, dict[str, np.ndarray]], None]] = []
"""The migrations. Entry k rewrites a file of version k + 1, in memory, as one of version k + 2."""

MOST_BYTES, MOST_DESCRIPTION_BYTES = 32 << 30, 256 << 20
_DESCRIPTION = "description.json"
_CHECKSUM_BYTES, _CHUNK_BYTES = 64, 1 << 20


class _RefusedError(InputError):
    """A file that may be whole, but that this release does not read."""


def version() -> int:
    """Return the version of the format that this release writes."""
    return len(UPGRADES) + 1


def _check_sizes(description_bytes: int, all_bytes: int) -> None:
    sizes = [
        ("description", description_bytes, MOST_DESCRIPTION_BYTES),
        ("contents", all_bytes, MOST_BYTES),
    ]
    for part, size, limit in sizes:
        if size > limit:
            raise _RefusedError(
                f"The size of the file's {part}, {size:,} bytes, is beyond the limit of {limit:,}."
            )


def _checksum(file: IO[bytes]) -> bytes:
    """Return the SHA-256 of all but the file's last bytes, which hold it. Stop before those."""
    length, digest = file.seek(-_CHECKSUM_BYTES, os.SEEK_END), hashlib.sha256()
    file.seek(0)
    for start in range(0, length, _CHUNK_BYTES):
        digest.update(file.read(min(_CHUNK_BYTES, length - start)))
    return digest.hexdigest().encode()


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a new file, which takes the place of `path` once it is whole and on the disk."""
    target = path.resolve()  # a link goes on pointing to the file
    if target.exists() and not target.is_file():
        raise InputError(f"{str(path)!r} is a folder or a device. Give the name of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} to save in.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"{str(path)!r} is read-only.")
    draft = target.with_name(f".ascakit-{token_hex(8)}.tmp")
    try:
        with draft.open("x+b") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, description: Description, arrays: Arrays) -> None:
    """Write the file, or else leave any earlier one as it was."""
    headed = {"format": "ascakit", "version": version(), **description}
    text = json.dumps(headed, allow_nan=False, separators=(",", ":"))
    _check_sizes(len(text), len(text) + sum(array.nbytes for array in arrays.values()))
    with _replacing(path) as file:
        # A bare ZipInfo has no date and no compression, so equal results give equal files.
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = bytes(_CHECKSUM_BYTES)
            archive.writestr(zipfile.ZipInfo(_DESCRIPTION), text)
            for name, array in arrays.items():
                entry = zipfile.ZipInfo(name)
                entry.file_size = array.nbytes  # tells zipfile whether ZIP64 is needed
                with archive.open(entry, "w") as member:
                    np.save(member, array, allow_pickle=False)
        file.write(_checksum(file))


def _read_description(archive: zipfile.ZipFile) -> Description:
    entry = archive.getinfo(_DESCRIPTION)
    _check_sizes(entry.file_size, sum(each.file_size for each in archive.infolist()))
    with archive.open(entry) as member:
        description: Description = json.loads(member.read(entry.file_size))
    written_in = description["version"]
    if description["format"] != "ascakit" or type(written_in) is not int or written_in < 1:
        raise InputError("it names no version of the format")
    if written_in > version():
        raise _RefusedError(
            f"The file has a newer format, version {written_in}, and this release of ascakit "
            f"reads up to version {version()}. Upgrade ascakit."
        )
    return description


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    """Check the size that the array declares before any memory is set aside for it."""
    with archive.open(entry) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if member.tell() + prod(shape) * dtype.itemsize != entry.file_size:
            raise InputError(f"{entry.filename} does not have the size that it declares")
        member.seek(0)
        array: np.ndarray = np.lib.format.read_array(member, allow_pickle=False)
    array.flags.writeable = False  # results share equal arrays
    return array


def _read_whole(file: IO[bytes]) -> tuple[Description, dict[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        description, entries = _read_description(archive), archive.infolist()
        if _checksum(file) != file.read():
            raise InputError("its checksum does not match")
        if sum(entry.file_size for entry in entries) > file.tell():
            raise InputError("its entries declare a greater size than it has")
        arrays = (entry for entry in entries if entry.filename != _DESCRIPTION)
        return description, {entry.filename: _read_array(archive, entry) for entry in arrays}


def read(path: Path, build: Callable[[Description, Arrays], Any]) -> Any:
    """Check a file, bring it to today's version, and return what `build` makes of it."""
    with path.open("rb") as file:
        try:
            description, arrays = _read_whole(file)
            for upgrade in UPGRADES[description["version"] - 1 :]:
                upgrade(description, arrays)
            return build(description, arrays)
        except _RefusedError as error:
            raise InputError(f"Cannot load {str(path)!r}. {error}") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # zipfile, json and NumPy each have errors of their own
            cause = f"{type(error).__name__}: {error}".removeprefix("ValueError: ")
            raise InputError(
                f"Cannot load {str(path)!r}: it is damaged, or was not written by ascakit.save "
                f"({cause})."
            ) from error
