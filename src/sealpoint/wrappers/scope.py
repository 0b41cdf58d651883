"""Finding the config keys, such as an actor's id, that a saver finds its rows by.

They are sealed into each checkpoint, and they keep threads apart in the cache and the witness.
A key that a saver only uses, such as a token, must not be among them: its value changes.
"""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from sealpoint.backends.generic.quirks import quirks_of
from sealpoint.backends.known import is_unknown, library_class
from sealpoint.seal.rows import Address
from sealpoint.signatures import signature_of
from sealpoint.steps import Call, Steps
from sealpoint.wrappers import evidence
from sealpoint.wrappers.configs import IDENTIFIERS, further_keys, named_in, routed, with_keys
from sealpoint.wrappers.inner import Inner

_MOST_KEYS = 256

# LangGraph leaves a saver's keys out of the configs that it makes to read a subgraph's state.
_last_seen: ContextVar[tuple[object, Any, dict[str, Any]]] = ContextVar("sealpoint_scope")


class ScopeKeys:
    """The keys of one saver. Those of an unknown saver are found by trying it."""

    def __init__(self, inner: Inner) -> None:
        self._inner = inner
        self._defaults: dict[str, Any] = {}
        """Each key, with the value that the saver takes if a config lacks it."""
        self._lookups: list[_Lookups] = []
        for leaf, view in zip(inner.leaves, inner.leaf_views, strict=True):
            self._defaults |= dict.fromkeys(quirks_of(leaf).scope_keys)
            is_known = library_class(type(leaf)) is type(leaf) and not is_unknown(leaf)
            self._lookups += [] if is_known else [_Lookups(view)]

    def items_in(self, config: RunnableConfig | None) -> dict[str, Any]:
        """Return the keys and their values in a config. It is empty for an ordinary saver."""
        if not self._defaults or config is None:
            return {}
        given, thread_id = config.get("configurable", {}), named_in(config)[0]
        items = {key: given[key] for key in self._defaults if given.get(key) is not None}
        if items:
            _last_seen.set((self._inner.original, thread_id, items))
        elif given.get("checkpoint_ns") and (last := _last_seen.get(None)):
            items = last[2] if last[0] is self._inner.original and last[1] == thread_id else {}
        return {k: v for k, v in (self._defaults | items).items() if v is not None}

    def is_named_in(self, config: RunnableConfig) -> bool:
        """Tell whether a config has one of the keys, and no `thread_id` that was left empty."""
        given = config["configurable"]
        return "thread_id" not in given and any(given.get(k) is not None for k in self._defaults)

    def learn(self, config: RunnableConfig | None) -> Steps[None]:
        """Try the saver with each key of a config that it looks up, and that is new."""
        for lookups in self._lookups if config is not None else ():
            yield from lookups.record(config or {})
            new = lookups.untried_in(config or {})
            # Even a key that no caller has passed yet may have a default, which is a scope too.
            if not (new or (lookups.may_have_keys and not lookups.was_tried)):
                continue
            found = yield from self._try_keys(lookups.view, config or {}, new)
            if found is not None:
                self._defaults = self._defaults | found
                lookups.tried |= new.keys() | found.keys()
                lookups.was_tried = True

    def _try_keys(
        self, view: Any, config: RunnableConfig, new: dict[str, Any]
    ) -> Steps[dict[str, Any] | None]:
        """Return those of some keys that the saver finds its rows by, with their defaults.

        Return None if the saver cannot read at all with this config.
        """
        at = Address(f"{evidence.PROBE}-{secrets.token_hex(8)}", "", None)
        given, required = self.items_in(config) | new, set()
        if (yield from _finds(view, routed(config, at, given))) is None:
            return None
        for key in new:
            if (yield from _finds(view, _without(config, at, given, {key}))) is None:
                required.add(key)
        # Of a key that the saver can do without, its answer shows the default.
        where = _without(config, at, given, new.keys() - required)
        if (stored := (yield from self._write_probe(view, where))) is None:
            return dict.fromkeys(required)
        found = {}
        for key in stored.keys() - self._defaults.keys():
            elsewhere = routed(config, at, stored | {key: _another(stored[key])})
            # If the saver refuses a made-up value, as it would a token, that proves nothing.
            if (yield from _finds(view, elsewhere)) is False:
                found[key] = None if key in required else stored[key]
        with suppress(Exception):
            yield Call(view, "delete_thread", at.thread_id, **_taken(view, further_keys(where)))
        return found

    def _write_probe(self, view: Any, where: RunnableConfig) -> Steps[dict[str, Any] | None]:
        """Store a checkpoint and return its keys. None if it may not be written, or deleted."""
        if not _can_delete(view):
            return None
        try:
            stored = yield from self._inner.put(evidence.probe_put(view, where))
        except Exception:
            return None
        return further_keys(where) | further_keys(stored)


class _Lookups:
    """The keys that one saver looks up in a config as it reads."""

    def __init__(self, view: Any) -> None:
        self.view, self.keys, self.tried = view, set[str](), set[str]()
        self.copies = False
        """It copies the whole config, so any key may matter."""
        self.was_tried = False
        self._is_complete = False
        self._failed_with = set[frozenset[str]]()

    @property
    def may_have_keys(self) -> bool:
        return self._is_complete and bool(self.keys or self.copies)

    def record(self, config: RunnableConfig) -> Steps[None]:
        """Read a thread that does not exist. If that fails, a config with other keys may do."""
        if self._is_complete or (names := frozenset(further_keys(config))) in self._failed_with:
            return
        given = _Recording(further_keys(config), thread_id=evidence.PROBE, checkpoint_ns="")
        given.lookups = self
        if (yield from _finds(self.view, {**config, "configurable": given})) is None:
            self._failed_with.add(names)
        else:
            self._is_complete = True
        self.keys -= IDENTIFIERS | {"thread_ts"}  # That was once the name of the checkpoint's id.

    def untried_in(self, config: RunnableConfig) -> dict[str, Any]:
        if not (self.keys or self.copies) or len(self.tried) > _MOST_KEYS:
            return {}
        return {
            key: value
            for key, value in further_keys(config).items()
            if (self.copies or key in self.keys)
            and key not in self.tried
            and not key.startswith("__")
            and isinstance(value, str | int | UUID)
        }


class _Recording(dict[str, Any]):
    lookups: _Lookups

    def __getitem__(self, key: str) -> Any:
        self.lookups.keys.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.lookups.keys.add(key)
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        self.lookups.copies = True
        return super().__iter__()

    def keys(self) -> Any:
        self.lookups.copies = True
        return super().keys()

    def items(self) -> Any:
        self.lookups.copies = True
        return super().items()


def _without(
    config: RunnableConfig, at: Address, items: Mapping[str, Any], left_out: Any
) -> RunnableConfig:
    """Return a config for an address, with `items` in it, and with some keys wholly left out."""
    rest = {k: v for k, v in further_keys(config).items() if k not in left_out}
    kept = {k: v for k, v in items.items() if k not in left_out}
    return routed(with_keys({**config, "configurable": {}}, rest), at, kept)


def _finds(view: Any, config: RunnableConfig) -> Steps[bool | None]:
    """Tell whether a saver finds a checkpoint. Return None if it raises."""
    try:
        return (yield Call(view, "get_tuple", config)) is not None
    except Exception:
        return None


def _another(value: object) -> object:
    if isinstance(value, int):
        return secrets.randbits(30)
    return UUID(bytes=secrets.token_bytes(16)) if isinstance(value, UUID) else secrets.token_hex(8)


def _can_delete(view: Any) -> bool:
    names = ("delete_thread", "adelete_thread")
    return any(getattr(type(view), n) is not getattr(BaseCheckpointSaver, n) for n in names)


def _taken(view: Any, items: dict[str, Any]) -> dict[str, Any]:
    """Return those of some items that the saver's `delete_thread` takes as arguments."""
    parameters = [
        parameter
        for method in (view.delete_thread, view.adelete_thread)
        for parameter in signature_of(method).parameters.values()
    ]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return items
    return {p.name: items[p.name] for p in parameters if p.name in items}
