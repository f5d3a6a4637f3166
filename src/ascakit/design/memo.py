"""Remembering what depends on a design alone, for simulations that fit it many times."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

Function = TypeVar("Function", bound=Callable[..., Any])


def once_per_design(function: Function) -> Function:
    """Cache a function of a design and hashable arguments, for as long as the design lives."""
    cache: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()

    @wraps(function)
    def cached(design: Any, *arguments: Any) -> Any:
        results = cache.setdefault(design, {})
        if arguments not in results:
            results[arguments] = function(design, *arguments)
        return results[arguments]

    return cast("Function", cached)
