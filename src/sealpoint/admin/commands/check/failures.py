"""Saying why a thread does not load, in the same words for every thread with that cause."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from sealpoint.admin.commands.check.report import Kind, Problem
from sealpoint.errors import (
    BlockedTypeError,
    ConfigError,
    CorruptDataError,
    DroppedFieldWarning,
    RestoreError,
    RollbackError,
    SealpointError,
    TamperError,
    UnknownKeyError,
    UnsealedError,
    is_field_like,
)
from sealpoint.policy.derive import AnyGraph
from sealpoint.text import describe, printable

UNSEALED = Problem(
    "unsealed",
    "The thread has rows that are not sealed",
    "If they are from before the keys, run `sealpoint scan` and then `sealpoint seal`. If they are "
    "new, a worker runs without the keys, or they were planted.",
)
_KINDS: list[tuple[type[SealpointError], Kind]] = [
    (BlockedTypeError, "blocked-type"),
    (RestoreError, "changed-class"),
    (UnknownKeyError, "unopened"),
    (ConfigError, "unopened"),
    (RollbackError, "rollback"),
    (TamperError, "tampered"),
    (CorruptDataError, "damaged"),
]


def problem_of(error: Exception) -> Problem:
    """Describe a failed load. Only our own errors are quoted, since others may hold values."""
    if isinstance(error, UnsealedError):
        return UNSEALED
    if isinstance(error, SealpointError):
        kind: Kind = next((kind for cls, kind in _KINDS if isinstance(error, cls)), "load-failed")
        return Problem(kind, error.problem, _on_one_line(error.fix))
    if isinstance(error, DroppedFieldWarning):  # The application has made warnings errors.
        return Problem("changed-class", str(error).rstrip("."), "Keep the field for now.")
    if isinstance(error, ValidationError):
        return _invalid_state(error.title, error.errors())
    return Problem(
        "load-failed",
        f"Rebuilding the state raised {describe(error)}",
        "Call graph.get_state(config) on such a thread to see why. A reducer, a channel's kind "
        "or the state's schema may have changed.",
    )


def problems_at_next_run(graph: AnyGraph, values: Any) -> list[Problem]:
    """Describe the stored fields that a pydantic state would refuse in a finished thread.

    LangGraph validates a state only for a step. The next run's input may bring what is missing.
    """
    builder = getattr(graph, "builder", None)
    schema = getattr(builder, "state_schema", None)
    if not (builder and isinstance(schema, type) and issubclass(schema, BaseModel)):
        return []
    if not any(node.input_schema is schema for node in builder.nodes.values()):
        return []
    values = {name: value for name, value in values.items() if name in schema.model_fields}
    with suppress(Exception):  # A validator may count on the input.
        try:
            schema(**values)
        except ValidationError as error:
            stored = [each for each in error.errors() if each["loc"] and each["loc"][0] in values]
            return [_invalid_state(error.title, stored)] if stored else []
    return []


def _on_one_line(fix: str) -> str:
    """Join a message's lines. One that is code to paste has no full stop of its own."""
    *lines, last = map(str.strip, fix.strip().splitlines() or [""])
    return " ".join([*(line if line.endswith((".", ":")) else f"{line}." for line in lines), last])


def _invalid_state(schema: str, errors: list[Any]) -> Problem:
    names = {str(each["loc"][0]) for each in errors if each["loc"]}
    fields = ", ".join(f"'{name}'" for name in sorted(names) if is_field_like(name))
    return Problem(
        "changed-class",
        f"The stored state does not pass as today's {printable(schema)}"
        + (f", because of {fields}" if fields else ""),
        "Give a new field a default, and let a changed one take its old values, until these "
        "threads have finished.",
    )
