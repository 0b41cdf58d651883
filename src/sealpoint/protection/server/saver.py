"""`protect_saver`."""

from collections.abc import Collection
from typing import Any, Self

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde import jsonplus

from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.errors import ConfigError
from sealpoint.protection.graphs import protect
from sealpoint.protection.options import Options
from sealpoint.protection.server.routing import Routing
from sealpoint.protection.server.sources import Sources
from sealpoint.protection.wiring import Wiring
from sealpoint.signatures import signature_of
from sealpoint.wrappers.options import Protection
from sealpoint.wrappers.protected import ProtectedSaver
from sealpoint.wrappers.saver import AnySaver, SaverWrapper
from sealpoint.wrappers.sealed.saver import SealedSaver

_DEFAULTS = {
    name: parameter.default
    for name, parameter in signature_of(protect).parameters.items()
    if name not in ("graph", "hosted")
}


def protect_saver(saver: AnySaver, graphs: object, **options: Any) -> AnySaver:
    """Return a saver that rebuilds only the types that `graphs` declare, for a host to use.

    `graphs` has graphs, builders, factories or names such as "./agent.py:graph", in a list or a
    dict. The options are those of `protect`.

    Names are imported at the saver's first use, though a missing file or module is an error at
    once. A factory is called once, with an empty config if it takes one.
    """
    if unknown := options.keys() - _DEFAULTS.keys():
        raise TypeError(f"protect_saver() got an unexpected keyword argument {min(unknown)!r}")
    if not isinstance(saver, BaseCheckpointSaver):
        raise ConfigError(
            f"protect_saver takes a saver first, not this {type(saver).__name__}",
            "Write protect_saver(saver, graphs). A saver's from_conn_string() has to be entered "
            "with `async with`.",
        )
    parsed = Options.among({**_DEFAULTS, **options})
    sources = Sources(graphs, parsed)
    routing = Routing(saver, sources, Wiring(sources.early_settings(), parsed.seal, saver))
    cls = ServedSealedSaver if isinstance(routing.first, SealedSaver) else ServedSaver
    served = cls.__new__(cls, routing.first.original)
    vars(served).update(vars(routing.first), _operations=routing)
    served._served_serde = _Serializer(routing)
    served.early_wrapper = routing.first
    parsed.warn_of_mode()
    return served


class _Serializer(jsonplus.JsonPlusSerializer):
    """The `serde` that the adapter takes before the graphs are loaded."""

    def __init__(self, routing: Routing) -> None:
        self._routing = routing

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._routing.routes().usual.serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self._routing.routes().usual.serde.loads_typed(data)

    def with_msgpack_allowlist(self, extra_allowlist: object) -> Self:
        """Return itself. Given another, strict mode would copy the adapter without end."""
        return self


class _Served(SaverWrapper):
    """Stands for the wrapper that has the graphs' allowlist, once they are loaded."""

    _operations: Routing
    _served_serde: Any = None

    @property
    def serde(self) -> Any:
        return self._served_serde

    @serde.setter
    def serde(self, serde: Any) -> None:
        if serde is not self._served_serde:
            self._usual.serde = serde

    @property
    def _usual(self) -> Any:
        return self._operations.routes().usual

    @property
    def protection(self) -> Protection:  # type: ignore[override]
        return self._operations.routes().usual.protection

    @property
    def _serializer(self) -> JsonPlusSerializer:  # type: ignore[override]
        return self._operations.routes().usual._serializer

    def graphs(self) -> list[Any]:
        """Return the graphs and builders that it was given, with each name and factory loaded."""
        return self._operations.sources.graphs()

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Any:
        return self._usual.with_allowlist(extra_allowlist)

    def rewired(self, serializer: JsonPlusSerializer) -> Any:
        return self._usual.rewired(serializer)


class ServedSaver(_Served, ProtectedSaver):
    pass


class ServedSealedSaver(_Served, SealedSaver):
    # The adapter's own way to copy a thread knows nothing of tenants, or of a witness.
    _supplied = frozenset({"copy_thread", "acopy_thread"})
