"""Single values that JSON lacks, such as dates, written as text that gives them back exactly."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Scalar(NamedTuple):
    """A type of value, with the ways to and from plain JSON."""

    cls: type
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _write_timestamp(value: pd.Timestamp) -> list[str | None]:
    """Give the time in UTC, whose unit NumPy keeps in the digits, and the name of any zone."""
    return [str(value.to_datetime64()), None if value.tz is None else str(value.tz)]


def _read_timestamp(parts: list[Any]) -> pd.Timestamp:
    time, zone = pd.Timestamp(np.datetime64(parts[0])), parts[1]
    return time if zone is None else time.tz_localize("UTC").tz_convert(zone)


def _write_timedelta(value: pd.Timedelta) -> list[Any]:
    return [int(value.to_timedelta64().astype(np.int64)), value.unit]


SCALARS = {
    "float": Scalar(float, repr, float),
    "decimal": Scalar(Decimal, str, Decimal),
    "bytes": Scalar(bytes, bytes.hex, bytes.fromhex),
    "NA": Scalar(type(pd.NA), lambda _: None, lambda _: pd.NA),
    "NaT": Scalar(type(pd.NaT), lambda _: None, lambda _: pd.NaT),
    "date": Scalar(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": Scalar(dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "datetime": Scalar(dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "duration": Scalar(
        dt.timedelta,
        lambda value: value // dt.timedelta(microseconds=1),
        lambda count: dt.timedelta(microseconds=count),
    ),
    "timestamp": Scalar(pd.Timestamp, _write_timestamp, _read_timestamp),
    "timedelta": Scalar(
        pd.Timedelta, _write_timedelta, lambda parts: pd.Timedelta(np.timedelta64(*parts))
    ),
    "period": Scalar(
        pd.Period,
        lambda value: [value.ordinal, value.freqstr],
        lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    ),
}
SCALAR_NAMES = {scalar.cls: name for name, scalar in SCALARS.items()}
