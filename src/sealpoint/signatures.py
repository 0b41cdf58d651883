"""Reading signatures and annotations that may name what only a type checker imports.

From Python 3.14 on an annotation is evaluated when it is read, so `inspect` raises `NameError`
for such a name. Here it stays a forward reference. No other module asks `inspect` for either.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, call_evaluate_function, get_annotations


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return a callable's signature. Raises `TypeError` or `ValueError` if it has none."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def annotations_of(owner: Any) -> dict[str, Any]:
    """Return the annotations of a function, or those that a class does not inherit."""
    if sys.version_info >= (3, 14):
        return get_annotations(owner, format=Format.FORWARDREF)
    return inspect.get_annotations(owner)


def lazy_part(owner: Any, part: str) -> Any:
    """Return an alias's "value", or a type variable's "bound", "constraints" or "default"."""
    if sys.version_info >= (3, 14) and (evaluate := getattr(owner, f"evaluate_{part}", None)):
        return call_evaluate_function(evaluate, Format.FORWARDREF, owner=owner)
    return getattr(owner, f"__{part}__", None)
