"""The names of LangGraph that are private, or that some supported release lacks."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from langgraph import types as graph_types
from langgraph._internal import _constants, _serde
from langgraph.checkpoint import base
from langgraph.checkpoint.serde import _msgpack, types
from langgraph.func import _TaskFunction

from sealpoint.errors import RestoreError


def _class_in(module: object, name: str, since: str) -> Any:
    """Return a class of LangGraph's. In a release without it, return one that has no instances."""

    def refuse(*_args: Any, **_kwargs: Any) -> None:
        raise RestoreError(
            f"The store holds a {name.lstrip('_')}, which this release of LangGraph lacks",
            f"Install {since} or later, as the worker that wrote it had.",
        )

    return getattr(module, name, None) or type(name, (), {"__new__": refuse})


TaskFunction = _TaskFunction
TimeoutPolicy = _class_in(graph_types, "TimeoutPolicy", "langgraph 1.2")
DeltaSnapshot = _class_in(types, "_DeltaSnapshot", "langgraph-checkpoint 4.1")
TranscriptRef = _class_in(types, "_TranscriptRef", "langgraph-checkpoint 4.4")
TranscriptWrite = _class_in(types, "_TranscriptWrite", "langgraph-checkpoint 4.4")
if TYPE_CHECKING:
    DeltaChannelHistory = base.DeltaChannelHistory
else:
    DeltaChannelHistory = getattr(base, "DeltaChannelHistory", dict)

# The graph's method that each call passes its saver through, and the config key that lends one.
SAVER_HOOK = "_apply_checkpointer_allowlist"
SAVER_KEY = _constants.CONFIG_KEY_CHECKPOINTER
# The graph's method that picks a run's saver, store and cache, and the config key that lends one.
RUN_HOOK = "_defaults"
CACHE_KEY = _constants.CONFIG_KEY_CACHE
# In a run's config: the `Runtime` that has its long-term store.
RUNTIME_KEY = _constants.CONFIG_KEY_RUNTIME
# In a subgraph's config: the id of the parent's task that runs it.
PARENT_TASK_KEY = _constants.CONFIG_KEY_TASK_ID
# In a run's config: its `durability`, if the caller gave one.
DURABILITY_KEY = _constants.CONFIG_KEY_DURABILITY
_ADAPTER = ("langgraph_api", "_CustomCheckpointerAdapter")


def read_strict_at_import() -> bool:
    """Return whether LANGGRAPH_STRICT_MSGPACK was set when LangGraph was imported."""
    return bool(_msgpack.STRICT_MSGPACK_ENABLED or vars(_serde)["STRICT_MSGPACK_ENABLED"])


def stock_settings(serde: Any) -> dict[str, Any]:
    """Return the arguments that one of LangGraph's own serializers was made with."""
    hook: Callable[[int, bytes], Any] | None = None
    if serde._custom_unpack_ext_hook:
        hook = serde._unpack_ext_hook
    return {
        "allowed_msgpack_modules": serde._allowed_msgpack_modules,
        "allowed_json_modules": serde._allowed_json_modules,
        "pickle_fallback": serde.pickle_fallback,
        "__unpack_ext_hook__": hook,
    }


def overwritten_key(write: object) -> str | None:
    """Return the key of the new value, if a write is one of the dicts that mean `Overwrite`."""
    if type(write) is not dict:
        return None
    if len(write) == 1 and _constants.OVERWRITE in write:
        return _constants.OVERWRITE
    kind = write.get("type")
    is_dumped = type(kind) is str and kind == _constants.OVERWRITE and "value" in write
    return "value" if is_dumped else None


def constructor_arguments(cls: type, fields: dict[str, Any]) -> dict[str, Any]:
    """Return a stored object's fields, but for the constant that `Overwrite` gained later."""
    if cls is graph_types.Overwrite and overwritten_key(fields) == "value":
        return {name: value for name, value in fields.items() if name != "type"}
    return fields


def behind_adapter(saver: Any) -> Any:
    """Return the saver that LangGraph's server has put in its adapter, or any other as it is."""
    cls = type(saver)
    is_adapter = (cls.__module__.partition(".")[0], cls.__name__) == _ADAPTER
    return saver._inner if is_adapter else saver


def adapter_like(adapter: Any, saver: Any) -> Any:
    """Return the server's adapter, around another saver."""
    return type(adapter)(saver, adapter._capabilities)


def served_graphs() -> dict[str, Any]:
    """Return the graphs and factories that LangGraph's server has loaded in this process, by id."""
    return getattr(sys.modules.get("langgraph_api.graph"), "GRAPHS", {})
