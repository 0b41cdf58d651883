"""Every private name of LangGraph that sealpoint relies on."""

import sys
from collections.abc import Callable
from typing import Any

from langgraph._internal import _constants, _serde
from langgraph.checkpoint.serde import _msgpack, types
from langgraph.func import _TaskFunction

DeltaSnapshot = types._DeltaSnapshot
TaskFunction = _TaskFunction
# Transcripts arrived in langgraph-checkpoint 4.4; before it, these match no value.
TranscriptRef: Any = getattr(types, "_TranscriptRef", type("NoTranscriptRef", (), {}))
TranscriptWrite: Any = getattr(types, "_TranscriptWrite", type("NoTranscriptWrite", (), {}))

# The graph's method that each call passes its saver through, and the config key that lends one.
SAVER_HOOK = "_apply_checkpointer_allowlist"
SAVER_KEY = _constants.CONFIG_KEY_CHECKPOINTER
# The graph's method that picks a run's saver, store and cache, and the config key that lends one.
RUN_HOOK = "_defaults"
CACHE_KEY = _constants.CONFIG_KEY_CACHE
# In a subgraph's config: the id of the parent's task that runs it.
PARENT_TASK_KEY = _constants.CONFIG_KEY_TASK_ID
_ADAPTER = ("langgraph_api", "_CustomCheckpointerAdapter")


def read_strict_at_import() -> bool:
    """Whether LANGGRAPH_STRICT_MSGPACK was set when LangGraph was imported."""
    return bool(_msgpack.STRICT_MSGPACK_ENABLED or vars(_serde)["STRICT_MSGPACK_ENABLED"])


def stock_settings(serde: Any) -> dict[str, Any]:
    """The arguments that one of LangGraph's own serializers was made with."""
    hook: Callable[[int, bytes], Any] | None = None
    if serde._custom_unpack_ext_hook:
        hook = serde._unpack_ext_hook
    return {
        "allowed_msgpack_modules": serde._allowed_msgpack_modules,
        "allowed_json_modules": serde._allowed_json_modules,
        "pickle_fallback": serde.pickle_fallback,
        "__unpack_ext_hook__": hook,
    }


def behind_adapter(saver: Any) -> Any:
    """The saver that LangGraph's server has put in its adapter. Any other saver is itself."""
    cls = type(saver)
    is_adapter = (cls.__module__.partition(".")[0], cls.__name__) == _ADAPTER
    return saver._inner if is_adapter else saver


def adapter_like(adapter: Any, saver: Any) -> Any:
    """The server's adapter, around another saver."""
    return type(adapter)(saver, adapter._capabilities)


def served_graphs() -> dict[str, Any]:
    """The graphs and factories that LangGraph's server has loaded in this process, by id."""
    return getattr(sys.modules.get("langgraph_api.graph"), "GRAPHS", {})
