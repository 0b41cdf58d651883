"""What `check` was given: its graphs, its saver, and the settings that protect them."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph

from sealpoint.admin.application import graph_of
from sealpoint.errors import ConfigError
from sealpoint.policy.derive import AnyGraph
from sealpoint.wrappers.options import Protection, SealOptions
from sealpoint.wrappers.policy import protection_of
from sealpoint.wrappers.saver import SaverWrapper
from sealpoint.wrappers.takeover import holdings_of


@dataclass(frozen=True)
class Subject:
    graphs: list[AnyGraph]
    """Those whose threads the saver may hold. A saver from `protect` does not know its graph."""
    saver: Any
    """None for a graph that has none, or whose host brings it."""
    protection: Protection | None

    @classmethod
    def of(cls, given: object) -> Self:
        graph = graph_of(given)
        if graph is None and not isinstance(given, BaseCheckpointSaver):
            raise ConfigError(
                f"check takes a compiled graph or a protected saver, not a {type(given).__name__}",
                "Name the graph that the application runs, as app:graph, or a function that "
                "opens it.",
            )
        saver = given if graph is None else graph.checkpointer
        graphs = [] if graph is None else [graph]
        if isinstance(saver, SaverWrapper) and saver.early_wrapper is not None:
            graphs += _compiled(saver.graphs())
        has_saver = isinstance(saver, BaseCheckpointSaver)
        return cls(graphs, saver if has_saver else None, protection_of(given))

    @property
    def seal(self) -> SealOptions | None:
        return self.protection.seal if self.protection else None

    @property
    def storing_savers(self) -> list[Any]:
        """The savers that store the rows, inside all wrappers."""
        return holdings_of(self.saver, through_wrappers=True).leaves


def _compiled(graphs: list[Any]) -> Iterator[AnyGraph]:
    """Yield each graph, compiled. A builder is copied, so that its own stays open to changes."""
    for graph in graphs:
        with suppress(ValueError):  # A builder without edges only declares classes.
            yield copy.copy(graph).compile() if isinstance(graph, StateGraph) else graph
