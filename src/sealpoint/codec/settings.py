"""A serializer's arguments, checked once."""

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from sealpoint import _langgraph
from sealpoint.codec.kinds.base import Upgrade
from sealpoint.codec.kinds.custom import Codec
from sealpoint.codec.registry import Registry
from sealpoint.errors import ConfigError, ProtectionWarning
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.policy.allowed import Allowlist, import_classes
from sealpoint.policy.channels import ListChannel
from sealpoint.policy.names import TypeName, each_spec, parse_name, spell

Entry = type | TypeName


@dataclass(frozen=True)
class Settings:
    allowed: frozenset[Entry] = frozenset()
    builds_everything: bool = False
    reports: bool = False
    """It builds everything, but only until the list is enforced."""
    trusts: bool = False
    """Its records are sealed by the application itself, so their classes need no listing."""
    json_allowed: frozenset[Entry] = frozenset()
    json_builds_everything: bool = False
    json_is_limited: bool = False
    """JSON rows build only `json_allowed`, whatever the other rows may."""
    may_import: bool = True
    on_blocked: Literal["data", "raise"] = "raise"
    pickle_fallback: bool = False
    hook: Callable[[int, bytes], Any] | None = None
    renames: Mapping[TypeName, type] = field(default_factory=dict)
    upgrades: Mapping[type, Upgrade] = field(default_factory=dict)
    codecs: tuple[Codec[Any], ...] = ()
    limits: Limits = DEFAULT_LIMITS
    list_channels: frozenset[ListChannel] = frozenset()
    """The channels that the graph declares as lists."""

    def __post_init__(self) -> None:
        if self.on_blocked not in ("data", "raise"):
            raise ConfigError('on_blocked must be "data" or "raise"')
        if not isinstance(self.limits, Limits):
            raise ConfigError("limits must be a sealpoint.Limits")

    def registry(self, *, for_json: bool = False) -> Registry:
        """Return the registry that enforces these settings, on msgpack or on the older JSON."""
        is_limited = for_json and self.json_is_limited
        entries = [*(() if is_limited else self.allowed), *(codec.cls for codec in self.codecs)]
        entries += self.json_allowed if for_json else ()
        is_open = self.builds_everything or (for_json and self.json_builds_everything)
        return Registry(
            Allowlist(entries, self.renames, may_import=self.may_import),
            builds_everything=is_open and not is_limited,
            notes_unlisted=self.reports or not self.builds_everything,
            trusts=self.trusts and not for_json,
            codecs=self.codecs,
            upgrades=self.upgrades,
            limits=self.limits,
        )

    def including(self, other: "Settings") -> Self:
        """Return these settings, plus what another serializer was explicitly told."""
        return replace(
            self,
            allowed=self.allowed | other.allowed,
            json_allowed=self.json_allowed | other.json_allowed,
            list_channels=self.list_channels | other.list_channels,
            renames={**other.renames, **self.renames},
            upgrades={**other.upgrades, **self.upgrades},
            codecs=(*other.codecs, *self.codecs),
            limits=other.limits if self.limits == DEFAULT_LIMITS else self.limits,
        )

    def with_names_imported(self) -> Self:
        """Import now what named entries need, so that no stored record causes an import."""
        for entry in self.allowed | self.json_allowed:
            if not isinstance(entry, type) and entry[0] not in sys.modules:
                with suppress(ImportError):
                    importlib.import_module(entry[0])
        return self

    def strict(self) -> Self:
        """Return these settings without any of the ways around the allowlist."""
        return replace(
            self,
            builds_everything=False,
            reports=False,
            json_builds_everything=False,
            pickle_fallback=False,
            hook=None,
        )


def strict_by_environment() -> tuple[bool, bool]:
    """Return whether LANGGRAPH_STRICT_MSGPACK is on, and whether it came too late for LangGraph."""
    if _langgraph.read_strict_at_import():
        return True, False
    if os.environ.get("LANGGRAPH_STRICT_MSGPACK", "").lower() not in ("1", "true", "yes"):
        return False, False
    warnings.warn(
        "LANGGRAPH_STRICT_MSGPACK was set after LangGraph was imported, so compile() derives no "
        "allowlist. This serializer is strict all the same, and raises on a blocked type. Set the "
        "variable before the import, or use sealpoint.protect(graph).",
        ProtectionWarning,
        stacklevel=3,
    )
    return True, True


def parse_entries(specs: object, argument: str) -> frozenset[Entry]:
    if specs is None or isinstance(specs, bool):
        return frozenset()
    entries = each_spec(specs, argument)
    return frozenset(spec if isinstance(spec, type) else parse_name(spec) for spec in entries)


def parse_json_entries(specs: Any) -> frozenset[Entry]:
    """Parse `allowed_json_modules`, which has an element for each part of a dotted path."""

    def joined(spec: Any) -> Any:
        is_path = isinstance(spec, tuple | list) and all(isinstance(part, str) for part in spec)
        return (".".join(spec[:-1]), spec[-1]) if is_path and spec else spec

    if specs is None or isinstance(specs, bool):
        return frozenset()
    argument = "allowed_json_modules"
    return parse_entries([joined(spec) for spec in each_spec(specs, argument)], argument)


def parse_renames(renames: object, declared: Iterable[type] = ()) -> dict[TypeName, type]:
    parsed = {}
    for old, new in _items(renames, "renames"):
        name = parse_name(old)
        try:
            parsed[name] = _one_class(new, "renames", declared)
        except ConfigError as error:
            fix = f"{error.fix} Each entry goes from the stored name to today's class."
            raise ConfigError(error.problem, fix) from None
    return parsed


def parse_upgrades(upgrades: object, declared: Iterable[type] = ()) -> dict[type, Upgrade]:
    parsed = {_one_class(cls, "upgrades", declared): up for cls, up in _items(upgrades, "upgrades")}
    if not all(map(callable, parsed.values())):
        raise ConfigError("upgrades maps a class to a function from its stored fields to today's")
    return parsed


def parse_codecs(codecs: object) -> tuple[Codec[Any], ...]:
    given = tuple(codecs) if isinstance(codecs, Iterable) else (None,)
    if not all(isinstance(codec, Codec) for codec in given):
        raise ConfigError("codecs takes a list of sealpoint.Codec", "Write codecs=[Codec(...)].")
    return given


def _items(mapping: object, argument: str) -> Iterable[tuple[Any, Any]]:
    if not isinstance(mapping, Mapping):
        raise ConfigError(f"{argument} takes a dict")
    return mapping.items()


def _one_class(spec: object, argument: str, declared: Iterable[type]) -> type:
    cls, *others = import_classes(spec, argument, declared)
    if others:
        raise ConfigError(
            f"{argument} names {spell(parse_name(spec))}, which stands for several classes",
            "Pass the class itself.",
        )
    return cls
