"""Wrapping the saver and the long-term store that a host brings to a graph."""

from dataclasses import fields, replace
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from sealpoint._langgraph import adapter_like, behind_adapter
from sealpoint.codec.events import logger
from sealpoint.errors import ConfigError
from sealpoint.keys.provider import tenant_finder
from sealpoint.policy.derive import AnyGraph
from sealpoint.protection.recent import WrapperCache
from sealpoint.protection.strictness import Requirements, enforced_by, weaknesses
from sealpoint.protection.wiring import Wiring, own_seal
from sealpoint.wrappers.options import SealOptions
from sealpoint.wrappers.policy import protections_of
from sealpoint.wrappers.saver import SaverWrapper
from sealpoint.wrappers.store import SealedStore

# The server's adapter has the base class's, or its own, in place of these.
_NOT_FORWARDED = ("aget_delta_channel_history", "aget_transcript", "get_next_version")


class Hosting:
    """Wraps each saver and store that a host brings to one graph."""

    def __init__(self, wiring: Wiring, graph: AnyGraph, requirements: Requirements) -> None:
        self.options, self._wiring, self._requirements = wiring.options, wiring, requirements
        self._own_saver, self._own_store = graph.checkpointer, graph.store
        self._savers, self._stores = WrapperCache(self._new_saver), WrapperCache(self._new_store)
        self._has_warned = False

    def saver(self, saver: Any) -> Any:
        if saver is self._own_saver:
            return self._requirements.checked(saver)
        # The server makes a new adapter for each request, around the same saver.
        inner = behind_adapter(saver)
        wrapper = self._savers(inner)
        if wrapper is inner:
            return saver
        if saver is inner:
            return wrapper
        if not isinstance(inner, SaverWrapper) and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "LangGraph's server also reads and copies threads without the graph, which "
                "hosted=True cannot protect. Let checkpointer.path give it a saver from "
                "protect_saver(saver, graphs)."
            )
        return _adapted(saver, wrapper)

    def _new_saver(self, saver: BaseCheckpointSaver[Any]) -> SaverWrapper:
        hosts = enforced_by(saver) or protections_of(saver)
        # With keys of the graph's own, its seal takes the place of one that is inside a wrapper.
        hosts_seal = hosts[0].seal if hosts and self.options else own_seal(saver)
        try:
            wrapper = self._wiring.saver(saver, _joined(hosts_seal, self.options))
        except ConfigError as error:
            raise ConfigError(
                f"The host's saver cannot be protected. {error.problem}",
                f"{error.fix} LangGraph's server takes another saver through checkpointer.path: "
                "give it one from protect_saver(saver, graphs).",
            ) from None
        joined = enforced_by(wrapper)
        if found := weaknesses(joined, hosts) + weaknesses(joined, self._requirements.own):
            raise ConfigError(
                "The hosted graph and the host's saver have different settings. One of them "
                f"{' and '.join(dict.fromkeys(found))}",
                "Give protect(graph, hosted=True) and the host's saver the same settings.",
            )
        self._requirements.checked(wrapper)
        return wrapper

    def store(self, store: BaseStore) -> BaseStore:
        if self.options is None or store is self._own_store or isinstance(store, SealedStore):
            return store
        return self._stores(store)

    def _new_store(self, store: BaseStore) -> BaseStore:
        """Seal the host's store, in the way of any `SealedStore` that the graph has."""
        assert self.options is not None
        keys, model = self.options.keys, self._own_store
        accept, seals = self.options.reads_unsealed, self.options.seal_writes
        if isinstance(model, SealedStore):
            return SealedStore(
                store,
                model.keys,
                accept_unsealed=accept or model.accept_unsealed,
                searchable=model.searchable,
                tenant_of=model.tenant_of,
                seal_writes=seals and model.seal_writes,
            )
        if tenant_finder(keys):
            raise ConfigError(
                "The host's long-term store cannot be sealed without knowing each item's tenant",
                "Compile the graph with store=SealedStore(InMemoryStore(), keys, tenant_of=...). "
                "The host's store then takes the place of the one in memory.",
            )
        return SealedStore(store, keys, accept_unsealed=accept, seal_writes=seals)


def _joined(hosts: SealOptions | None, graphs: SealOptions | None) -> SealOptions | None:
    """Return the host's options, with each that the graph has set in its place."""
    if hosts is None or graphs is None:
        return hosts or graphs
    unset = SealOptions(hosts.keys)
    given = {field.name: getattr(graphs, field.name) for field in fields(graphs)}
    return replace(hosts, **{k: v for k, v in given.items() if v != getattr(unset, k)})


def _adapted(adapter: Any, wrapper: SaverWrapper) -> Any:
    """Return the server's adapter around a wrapper. It adds metadata, so it stays outside."""
    twin = adapter_like(adapter, wrapper)
    vars(twin).update({name: getattr(wrapper, name) for name in _NOT_FORWARDED})
    twin.with_allowlist = lambda extra: _adapted(adapter, wrapper.with_allowlist(extra))
    return twin
