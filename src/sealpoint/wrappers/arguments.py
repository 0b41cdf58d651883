"""Checking a caller's arguments. Inside a saver, a mistake could fail as a damaged row does."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from sealpoint.errors import ConfigError
from sealpoint.signatures import signature_of
from sealpoint.text import is_utf8

# Every save asks this, and an abstract class is slow to answer.
_MAPPINGS = (dict, Mapping)


def check_config(config: Any) -> None:
    """Raise unless a config has the shape that every saver expects."""
    configurable = config.get("configurable") if isinstance(config, _MAPPINGS) else None
    if not isinstance(configurable, _MAPPINGS):
        raise names_no_thread()
    if not isinstance(configurable.get("checkpoint_ns"), str | None):
        raise ConfigError("The config's checkpoint_ns must be text")


def names_no_thread() -> ConfigError:
    return ConfigError(
        "The config names no thread",
        'Pass {"configurable": {"thread_id": ...}}. To list every thread, call list(None).',
    )


def is_checkpoint(value: Any) -> bool:
    tables = ("channel_values", "channel_versions", "versions_seen")
    return (
        isinstance(value, dict)
        and isinstance(value.get("v"), int)  # Savers and LangGraph compare it with a number.
        and {"id", "ts"} <= value.keys()
        and all(isinstance(value.get(table), dict) for table in tables)
    )


def check_checkpoint(checkpoint: Any) -> None:
    """Raise at a checkpoint that a load would take for a damaged row."""
    if not is_checkpoint(checkpoint):
        raise ConfigError(
            "put takes a checkpoint with v, id, ts, channel_values, channel_versions and "
            "versions_seen",
            "Start from one that was loaded, or from LangGraph's empty_checkpoint().",
        )


def check_query(filter: Any = None, before: Any = None, limit: Any = None, **_: Any) -> None:
    """Raise unless these are arguments for `list`."""
    if not (
        isinstance(filter, Mapping | None)
        and all(isinstance(key, str) for key in filter or ())
        and (before is None or _is_checkpoints_config(before))
        and isinstance(limit, int | None)
    ):
        raise ConfigError(
            "list takes a dict with text keys as filter, a checkpoint's config as before, and a "
            "whole number as limit"
        )


def _is_checkpoints_config(config: object) -> bool:
    configurable = config.get("configurable") if isinstance(config, Mapping) else None
    if not isinstance(configurable, Mapping):
        return False
    return isinstance(configurable.get("checkpoint_id"), str | UUID | None)


def check_channels(channels: Any) -> None:
    if isinstance(channels, str) or not all(isinstance(n, str) and is_utf8(n) for n in channels):
        raise ConfigError("channels takes a list of channel names")


def by_name(
    saver: object, method: str, usual: int, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments that a saver's method takes beyond its `usual` positional ones.

    One that it does not take is a `TypeError`, as from the saver, before anything has changed.
    """
    if not args and not kwargs:
        return {}
    signature = signature_of(getattr(saver, method))
    signature.bind_partial(*[None] * usual, *args, **kwargs)
    named = [p for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD][usual:]
    if len(named) < len(args):
        raise TypeError(f"Pass the further arguments of {method}() by name")
    return {p.name: value for p, value in zip(named, args, strict=False)} | dict(kwargs)
