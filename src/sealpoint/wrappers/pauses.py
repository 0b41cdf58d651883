"""Raising what a subgraph's pause would hide.

LangGraph saves in the background, and raises a failed save as the graph ends, unless another
exception is on its way. A subgraph pauses by raising one. So the failure is kept under the task
that runs the subgraph, and is raised again when the parent stores that task's interrupt.
"""

from collections.abc import Iterable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import INTERRUPT

from sealpoint._langgraph import PARENT_TASK_KEY
from sealpoint.errors import SealpointError, SealpointWarning

# A warning is a failure under `-W error`.
FAILURES = (SealpointError, SealpointWarning)

# Shared, since a subgraph may have a saver of its own. Task ids are unique across threads.
_kept: dict[str, Exception] = {}
_MOST_KEPT = 1000


def keep(config: RunnableConfig, failure: Exception) -> None:
    """Keep a failed save under the task that runs its subgraph."""
    if task_id := _parent_task(config):
        _kept.setdefault(task_id, failure)
        # A cancelled run never comes for its own.
        for oldest in list(_kept)[:-_MOST_KEPT]:
            _kept.pop(oldest, None)


def forget(config: RunnableConfig) -> None:
    """Drop a failure as a graph loads: a task that runs its subgraph again has seen it."""
    _kept.pop(_parent_task(config), None)


def raise_kept(task_id: str, writes: Iterable[tuple[str, Any]]) -> None:
    """Raise the failure of a task whose writes are stored, if it paused and so has not seen it."""
    failure = _kept.pop(task_id, None)
    if failure is not None and any(channel == INTERRUPT for channel, _ in writes):
        raise failure


def _parent_task(config: RunnableConfig) -> str:
    return str(config.get("configurable", {}).get(PARENT_TASK_KEY, ""))
