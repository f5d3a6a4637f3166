"""From results to a description in JSON and a set of arrays, and back.

Nothing in a description names code: a type or a kind is only ever looked up in a fixed table.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from enum import Enum
from math import isfinite
from typing import Any

import numpy as np

from ascakit._checks import InputError
from ascakit.preprocess import Function, Transformer
from ascakit.preprocess.step import Operation
from ascakit.storage.archive import Arrays, Description
from ascakit.storage.registry import KINDS
from ascakit.storage.scalars import SCALAR_NAMES, SCALARS
from ascakit.storage.tables import TABLE_READERS, UnstorableError, table_parts

_BY_CLASS = {kind.cls: kind for kind in KINDS}
_BY_NAME = {kind.name: kind for kind in KINDS}
_PLAIN = {type(None), bool, int, str}
_SHARED_IF_EQUAL = {"index", "range", "multi-index", "objects", "column"}
_PLAIN_DTYPES = "biufcmMSU"
_READERS: dict[str, Any] = TABLE_READERS | {
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "number": lambda dtype, value: np.array(value, dtype)[()],
}


def _refusal(value: Any) -> UnstorableError:
    if not isinstance(value, Operation):
        return UnstorableError(f"an object of type {type(value).__name__}: {value!r:.60}")
    name = type(value).__name__
    if isinstance(value, Function | Transformer):
        name = value._name if isinstance(value, Function) else value.name
    return UnstorableError(
        f"the step {name!r}, which is code, and a file holds none. Use a step of "
        "ascakit.preprocess, or apply yours to the responses before the fit"
    )


class Writer:
    """Collects the records and arrays of some results. What they share is stored once."""

    def __init__(self, saved: Sequence[Any]) -> None:
        self.records: list[Any] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._saved = saved
        self._by_content: dict[Any, Any] = {}
        self._by_identity: dict[int, tuple[Any, Any]] = {}  # holds each object, lest its id recur

    def encode(self, value: Any) -> Any:
        """Return the JSON that stands for a value."""
        cls = type(value)
        if cls in _PLAIN or (cls is float and isfinite(value)):
            return value
        if cls is list:
            return [self.encode(item) for item in value]
        if isinstance(value, str) and not isinstance(value, Enum):
            return "".join(value)
        if cls in SCALAR_NAMES:
            return self._scalar(value)
        if id(value) not in self._by_identity:
            self._by_identity[id(value)] = value, self._compound(value)
        return self._by_identity[id(value)][1]

    def _each(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in fields.items()}

    def _record(self, record: Any) -> dict[str, int]:
        self.records.append(record)
        return {"record": len(self.records) - 1}

    def _scalar(self, value: Any) -> Any:
        name = SCALAR_NAMES[type(value)]
        written = SCALARS[name].write(value)
        try:
            SCALARS[name].read(written)
        except (ValueError, LookupError):  # such as a time zone that has no name
            raise _refusal(value) from None
        return {"type": name, "value": written}

    def _array(self, array: np.ndarray) -> Any:
        by_columns = array.flags.f_contiguous
        digest = hashlib.sha256(np.ravel(array.T if by_columns else array).view(np.uint8).data)
        key = array.shape, array.dtype.str, by_columns, digest.digest()
        if key not in self._by_content:
            self._by_content[key] = {"array": f"arrays/{len(self.arrays)}.npy"}
            self.arrays[self._by_content[key]["array"]] = array
        return self._by_content[key]

    def _compound(self, value: Any) -> Any:
        if kind := _BY_CLASS.get(type(value)):
            fields = self._each(kind.fields_of(value, self._saved))
            return self._record({"kind": kind.name, "fields": fields})
        if type(value) in (np.ndarray, np.memmap) and value.dtype.kind in _PLAIN_DTYPES:
            return self._array(np.asarray(value))
        name, fields = table_parts(value) or self._parts(value)
        encoded = {"type": name, **self._each(fields)}
        if name not in _SHARED_IF_EQUAL:
            return encoded
        if (text := json.dumps(encoded)) not in self._by_content:
            self._by_content[text] = self._record(encoded)
        return self._by_content[text]

    @staticmethod
    def _parts(value: Any) -> tuple[str, dict[str, Any]]:
        match value:
            case tuple() | range():
                return "tuple", {"items": list(value)}
            case frozenset() | set():
                return "set", {"items": sorted(value, key=repr)}
            case Mapping():
                return "dict", {"keys": list(value), "values": list(value.values())}
            case np.datetime64() | np.timedelta64():
                return "number", {"dtype": str(value.dtype), "value": int(value.astype(np.int64))}
            case np.generic() if value.dtype.kind in "biuf" and value.dtype.itemsize <= 8:
                return "number", {"dtype": str(value.dtype), "value": value.item()}
        raise _refusal(value)


def decoded(description: Description, arrays: Arrays) -> Any:
    """Return what was saved. A record refers to earlier ones only, so each is built once."""
    built: list[Any] = []

    def each(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: decode(value) for name, value in fields.items()}

    def decode(node: Any) -> Any:
        if not isinstance(node, list | dict):
            return node
        match node:
            case list():
                return [decode(item) for item in node]
            case {"record": int(place)}:
                return built[place]
            case {"array": str(name)}:
                return arrays[name]
            case {"kind": str(name), "fields": dict(stored)} if name in _BY_NAME:
                return _BY_NAME[name].build(each(stored))
            case {"type": "tuple", "items": items}:
                return tuple(decode(items))
            case {"type": "set", "items": items}:
                return frozenset(decode(items))
            case {"type": str(name), "value": value} if name in SCALARS:
                return SCALARS[name].read(value)
            case {"type": str(name)} if name in _READERS:
                return _READERS[name](**each({k: v for k, v in node.items() if k != "type"}))
        raise InputError(f"it holds something unknown: {node!r:.80}")

    for record in description["records"]:
        built.append(decode(record))
    return decode(description["content"])
