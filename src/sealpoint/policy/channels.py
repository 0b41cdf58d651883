"""Which channels a graph declares as lists."""

import typing
from collections.abc import Iterable, MutableSequence
from typing import Any, NamedTuple

from sealpoint.policy import hints


class ListChannel(NamedTuple):
    name: str
    takes_lists: bool
    """Whether its writes are lists too. To `add_messages`, a tuple is one message."""


def list_channels(channels: Iterable[tuple[str, Any]]) -> frozenset[ListChannel]:
    """Return the channels that every graph which has one of that name declares as a list."""
    by_name: dict[str, list[Any]] = {}
    for name, channel in channels:
        by_name.setdefault(name, []).append(channel)
    return frozenset(
        ListChannel(name, all(map(_takes_lists, namesakes)))
        for name, namesakes in by_name.items()
        if all(_is_list(getattr(channel, "ValueType", None), None) for channel in namesakes)
    )


def reducer_of(channel: Any) -> Any:
    return getattr(channel, "operator", None) or getattr(channel, "reducer", None)


def _takes_lists(channel: Any) -> bool:
    """Return whether a write becomes the value, or goes to a reducer that declares it a list."""
    reducer = reducer_of(channel)
    if reducer is None:
        return True
    if reducer is not getattr(channel, "operator", None):
        return False  # A DeltaChannel's reducer takes a batch of writes.
    parameters = hints.own_annotations(reducer).copy()
    parameters.pop("return", None)
    return len(parameters) == 2 and all(_is_list(hint, reducer) for hint in parameters.values())


def _is_list(hint: Any, owner: Any) -> bool:
    hint = hints.unwrap(hint, owner)[0]
    if hints.is_union(typing.get_origin(hint)):
        options = [option for option in typing.get_args(hint) if option is not type(None)]
        hint = options[0] if len(options) == 1 else hint
    return (typing.get_origin(hint) or hint) in (list, MutableSequence)
