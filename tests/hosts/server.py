"""What LangGraph's server does to a saver and to a graph's file, without the server.

With SERVERS_OWN_ADAPTER set, as tests/integrations/hosts does, the adapter is the real one.
"""

import importlib.util
import os
import random
import sys

from langgraph.checkpoint.base import BaseCheckpointSaver


class _CustomCheckpointerAdapter(BaseCheckpointSaver):
    """It passes on the basic async methods, and draws versions by itself."""

    __module__ = "langgraph_api._checkpointer._adapter"

    def __init__(self, inner, capabilities):
        super().__init__(serde=inner.serde)
        self._inner, self._capabilities = inner, capabilities
        basic = ("aget_tuple", "alist", "aput_writes", "adelete_thread", "adelete_for_runs")
        vars(self).update({n: getattr(inner, n) for n in (*basic, "acopy_thread", "aprune")})

    async def aput(self, config, checkpoint, metadata, new_versions):
        named = {k: v for k, v in config["configurable"].items() if k in ("thread_id", "graph_id")}
        metadata = {**named, **metadata}
        return await self._inner.aput(config, checkpoint, metadata, new_versions)

    def get_next_version(self, current, channel):
        return f"{int(str(current or 0).partition('.')[0]) + 1:032}.{random.random():.16f}"


def adapted(saver):
    if not os.environ.get("SERVERS_OWN_ADAPTER"):
        return _CustomCheckpointerAdapter(saver, None)
    from langgraph_api._checkpointer import _adapter

    capabilities = _adapter.CheckpointerCapabilities.from_type(type(saver))
    return _adapter._CustomCheckpointerAdapter(saver, capabilities)


def served(graph, saver):
    return graph.copy({"checkpointer": adapted(saver)})


def run_file(path, name):
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
