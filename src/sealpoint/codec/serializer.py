"""A drop-in for LangGraph's serializer."""

import io
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, Self

import ormsgpack
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.types import ERROR
from langgraph.types import Overwrite

from sealpoint._langgraph import DeltaSnapshot, TranscriptWrite, overwritten_key, stock_settings
from sealpoint.codec import settings as parse
from sealpoint.codec import tags
from sealpoint.codec.decoder import Decoder
from sealpoint.codec.encoder import Encoder, Inexact
from sealpoint.codec.kinds.base import Upgrade
from sealpoint.codec.kinds.custom import Codec
from sealpoint.codec.settings import Settings
from sealpoint.codec.signals import tolerating
from sealpoint.codec.walk import Loss
from sealpoint.errors import CorruptDataError, EncodeError, ProtectionWarning, UnlistedTypeWarning
from sealpoint.limits import DEFAULT_LIMITS, Limits
from sealpoint.policy.allowed import allow_line
from sealpoint.policy.names import TypeName, TypeSpec, spell

NOTHING: Mapping[Any, Any] = MappingProxyType({})
_FROM_ENVIRONMENT: Any = object()
_MOST_WIDENED = 100
_being_stored: ContextVar[Sequence[tuple[str, Any]]] = ContextVar("being_stored", default=())


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """Refuse a transcript's entries, which every checkpoint would otherwise store again."""
        if type(obj) is TranscriptWrite:
            raise TypeError
        return NotImplemented


class JsonPlusSerializer(jsonplus.JsonPlusSerializer):
    """Stores values exactly, and rebuilds only the types that are allowed.

    It extends LangGraph's class only because the list derived at `compile` reaches no other, and
    shares none of its behaviour. One instance may be used by many threads.

    `allowed_msgpack_modules` says what a load builds. True is everything, with one log message for
    each type outside the safe set. None is only the safe set. A list adds exactly those types,
    whose modules are imported when needed. The default is None if LANGGRAPH_STRICT_MSGPACK is true,
    and otherwise True.

    - In strict mode, `compile` adds the list that LangGraph derives. LangGraph reads the variable
      at import, so if it is set later this serializer warns, is strict, and raises on a blocked
      type.
    - The list also governs the JSON of LangGraph's 1.0 releases, so that old threads come back
      whole, unless `allowed_json_modules` is given. LangChain's old import paths stand for today's
      classes.
    - A listed class with no stored form is built by calling it, as in stock. A function is never
      called.
    - `pickle_fallback` and `__unpack_ext_hook__` work as in stock, and bypass the list. Serde event
      listeners get stock's events.
    - `on_blocked`, `renames`, `upgrades`, `codecs` and `limits` are as for `protect`.
    """

    def __init__(
        self,
        *,
        allowed_msgpack_modules: Iterable[TypeSpec] | Literal[True] | None = _FROM_ENVIRONMENT,
        allowed_json_modules: Iterable[TypeSpec] | Literal[True] | None = None,
        pickle_fallback: bool = False,
        __unpack_ext_hook__: Callable[[int, bytes], Any] | None = None,
        on_blocked: Literal["data", "raise"] = "data",
        renames: Mapping[Any, TypeSpec] = NOTHING,
        upgrades: Mapping[Any, Upgrade] = NOTHING,
        codecs: Iterable[Codec[Any]] = (),
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        if allowed_msgpack_modules is _FROM_ENVIRONMENT:
            is_strict, is_late = parse.strict_by_environment()
            allowed_msgpack_modules = None if is_strict else True
            on_blocked = "raise" if is_late and on_blocked == "data" else on_blocked
        if __unpack_ext_hook__ is not None:
            warnings.warn(
                "A custom __unpack_ext_hook__ decides alone what is rebuilt, and so bypasses the "
                "allowlist. A sealpoint.Codec stores a class of your own safely.",
                ProtectionWarning,
                stacklevel=2,
            )
        stock = _stock_arguments(
            allowed_msgpack_modules=allowed_msgpack_modules,
            allowed_json_modules=allowed_json_modules,
            pickle_fallback=pickle_fallback,
            __unpack_ext_hook__=__unpack_ext_hook__,
        )
        self._configure(
            replace(
                stock,
                on_blocked=on_blocked,
                renames=parse.parse_renames(renames),
                upgrades=parse.parse_upgrades(upgrades),
                codecs=parse.parse_codecs(codecs),
                limits=limits,
            )
        )

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        serde = cls.__new__(cls)
        serde._configure(settings)
        return serde

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy the settings only, since the plans are closures."""
        return self.from_settings, (self.settings,)

    def _configure(self, settings: Settings) -> None:
        self.settings = settings
        self.pickle_fallback = settings.pickle_fallback
        self.registry = settings.registry()
        self._encoder = Encoder(self.registry)
        self._encode = self._encoder.encode
        self._decode = Decoder(self.registry, returns_data=settings.on_blocked == "data").decode
        self._unlisted = self.registry.unlisted
        self._takes_lists = dict(sorted(settings.list_channels, reverse=True))  # Any False wins.
        self._widened: dict[frozenset[parse.Entry], Self] = {}

    @cached_property
    def _json_decoder(self) -> Decoder:
        settings = self.settings
        return Decoder(settings.registry(for_json=True), returns_data=settings.on_blocked == "data")

    def with_msgpack_allowlist(self, extra_allowlist: Iterable[TypeSpec]) -> Self:
        """Return a serializer that also allows these types; this one, if that changes nothing."""
        extra = parse.parse_entries(extra_allowlist, "with_msgpack_allowlist")
        if self.settings.builds_everything or extra <= self.settings.allowed:
            return self
        # LangGraph asks again at each run of a subgraph, and a new serializer has no plans.
        if extra not in self._widened:
            clone = object.__new__(type(self))
            vars(clone).update({k: v for k, v in vars(self).items() if k != "_json_decoder"})
            clone._configure(replace(self.settings, allowed=self.settings.allowed | extra))
            if len(self._widened) >= _MOST_WIDENED:
                return clone
            self._widened[extra] = clone
        return self._widened[extra]

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        stored = self.dumps_quietly(obj)
        if self._unlisted:
            self.warn_of_unlisted(stacklevel=3)
        return stored

    def dumps_quietly(self, obj: Any) -> tuple[str, bytes]:
        """Encode a value, for a saver that calls `warn_of_unlisted` once it is stored."""
        cls = type(obj)
        if obj is None:
            return "null", b""
        if cls is bytes or cls is bytearray:
            if len(obj) > self.settings.limits.max_bytes:
                raise self.settings.limits.exceeded("max_bytes", "A value")
            return cls.__name__, bytes(obj)
        try:
            return "msgpack", self._encode(obj)
        except EncodeError:
            if pickled := self._pickled(obj):
                return pickled
            raise
        except Inexact as inexact:
            data, losses = inexact.data, inexact.losses
        # Stock stores an exception as text even with pickle, which often cannot load one again.
        others = [loss for loss in losses if not issubclass(loss.cls, BaseException)]
        if others and (pickled := self._pickled(obj)):
            return pickled
        channel = next((name for name, value in _being_stored.get() if value is obj), None)
        # A saver may have put the write in a dict of its own.
        has_failed = any(name == ERROR for name, _ in _being_stored.get())
        if channel in (ERROR, None) and (isinstance(obj, BaseException) or has_failed):
            losses = others  # It is a node's own failure, which no state is made from.
        for loss in losses:
            self._encoder.warn_of(loss, channel)
        return "msgpack", data

    @staticmethod
    @contextmanager
    def storing(values: Iterable[tuple[str, Any]]) -> Iterator[None]:
        """Note the channels' values that a saver is writing, so that a warning can name one."""
        token = _being_stored.set(list(values))
        try:
            yield
        finally:
            _being_stored.reset(token)

    def as_declared(self, channel_values: dict[str, Any]) -> dict[str, Any]:
        """Return a checkpoint's values, with a list for a tuple in a channel declared as a list.

        Stock makes one at every load, and reducers such as `add_messages` need it.
        """
        for channel, _ in self.settings.list_channels:
            value: Any = channel_values.get(channel)
            if type(value) is tuple:
                channel_values = {**channel_values, channel: self._listed(value, channel)}
            elif isinstance(value, DeltaSnapshot) and type(value.value) is tuple:
                snapshot = DeltaSnapshot(self._listed(value.value, channel))
                channel_values = {**channel_values, channel: snapshot}
        return channel_values

    def writes_as_declared(self, writes: Sequence[tuple[str, Any]]) -> Sequence[tuple[str, Any]]:
        """Return a task's writes, with a list for a tuple that is to be such a channel's value."""
        if not self._takes_lists:
            return writes
        return [(channel, self._write_as_declared(channel, value)) for channel, value in writes]

    def _write_as_declared(self, channel: str, value: Any) -> Any:
        if channel not in self._takes_lists:
            return value
        if type(value) is tuple and self._takes_lists[channel]:
            return self._listed(value, channel)
        if type(value) is Overwrite and type(value.value) is tuple:
            return Overwrite(self._listed(value.value, channel))
        if (key := overwritten_key(value)) and type(value[key]) is tuple:
            return {**value, key: self._listed(value[key], channel)}
        return value

    def _listed(self, items: tuple[Any, ...], channel: str) -> list[Any]:
        error = EncodeError("The channel is declared as a list", "Give it a list.")
        self._encoder.warn_of(Loss(tuple, (), error), channel)
        return list(items)

    def _pickled(self, obj: Any) -> tuple[str, bytes] | None:
        if self.pickle_fallback:
            with tolerating():
                _Pickler(buffer := io.BytesIO()).dump(obj)
                return "pickle", buffer.getvalue()
        return None

    def warn_of_unlisted(self, stacklevel: int = 1) -> None:
        """Warn of the classes that were written since the last call, and are not allowed."""
        if not self._unlisted:
            return
        names: dict[bool, list[TypeName]] = {}
        with suppress(IndexError):  # Another thread has taken the last one.
            while self._unlisted:
                name, is_carried = self._unlisted.pop()
                names.setdefault(is_carried, []).append(name)
        load = 'A load with mode="enforce"' if self.settings.reports else "The next load"
        for is_carried, found in sorted(names.items()):
            fate = "give plain data, as LangGraph does" if is_carried else "be blocked"
            warnings.warn(
                f"Stored whole, but not on the allowlist: {', '.join(map(spell, sorted(found)))}. "
                f"{load} will {fate}. Declare the type in the graph's state, or pass "
                f"{allow_line(sorted(found))} to protect().",
                UnlistedTypeWarning,
                stacklevel=stacklevel,
            )

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Return a stored value. Only a hook or `pickle_fallback` leads around the gate."""
        tag, stored = data
        if tag == "msgpack" and type(stored) is bytes and not self.settings.hook:
            return self._decode(tag, stored)
        if stored is None and tag in ("null", "bytes", "bytearray"):
            stored = b""  # A database may store an empty blob as NULL.
        if not isinstance(stored, bytes | bytearray | memoryview):
            raise CorruptDataError("A stored record is not bytes")
        if len(stored := bytes(stored)) > self.settings.limits.max_bytes:
            raise self.settings.limits.exceeded("max_bytes", "A stored record")
        if tag == "msgpack" and self.settings.hook:
            return self._decode_with_hook(stored)
        if tag == "pickle" and self.pickle_fallback:
            return pickle.loads(stored)
        if tag == tags.PLAIN_JSON:
            raise tags.unreadable(tag)
        return (self._json_decoder.decode if tag == "json" else self._decode)(tag, stored)

    def _decode_with_hook(self, stored: bytes) -> Any:
        try:
            return ormsgpack.unpackb(
                stored, ext_hook=self.settings.hook, option=ormsgpack.OPT_NON_STR_KEYS
            )
        except ValueError:
            raise CorruptDataError(
                "A stored record is damaged, or the custom hook failed"
            ) from None


def settings_of(serde: object) -> Settings | None:
    """Return the settings of our serializer or LangGraph's; None even for a subclass."""
    if type(serde) is JsonPlusSerializer:
        return serde.settings
    if type(serde) is not jsonplus.JsonPlusSerializer:
        return None
    return _stock_arguments(**stock_settings(serde))


def _stock_arguments(**given: Any) -> Settings:
    for_msgpack, for_json = given["allowed_msgpack_modules"], given["allowed_json_modules"]
    return Settings(
        allowed=parse.parse_entries(for_msgpack, "allowed_msgpack_modules"),
        builds_everything=for_msgpack is True,
        json_allowed=parse.parse_json_entries(for_json),
        json_builds_everything=for_json is True,
        json_is_limited=for_json is not None and for_json is not True,
        pickle_fallback=given["pickle_fallback"],
        hook=given["__unpack_ext_hook__"],
    )
