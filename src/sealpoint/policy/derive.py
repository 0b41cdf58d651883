"""Deriving the allowlist of a graph."""

import functools
import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.checkpoint.serde.types import TASKS
from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel

from sealpoint.errors import ConfigError
from sealpoint.policy import hints
from sealpoint.policy.annotations import Declared
from sealpoint.policy.channels import ListChannel, list_channels, reducer_of
from sealpoint.policy.names import TypeName, name_of
from sealpoint.policy.reach import Reach, ResponseSchema
from sealpoint.policy.safe import MESSAGES
from sealpoint.policy.shapes import package_of
from sealpoint.signatures import signature_of

AnyGraph = Pregel[Any, Any, Any, Any]


@dataclass
class Derivation:
    declared: Declared = field(default_factory=Declared)
    graphs: dict[int, AnyGraph] = field(default_factory=dict)
    """Every graph that can be reached, by its id."""
    called: list[tuple[str, AnyGraph]] = field(default_factory=list)
    """The graphs that a node's code calls, as opposed to those that are nodes."""
    _reach: Reach = field(default_factory=Reach)

    @property
    def list_channels(self) -> frozenset[ListChannel]:
        graphs = self.graphs.values()
        return list_channels(pair for graph in graphs for pair in graph.channels.items())

    @property
    def reasons(self) -> dict[TypeName, str]:
        messages = {name_of(cls): "LangChain's messages" for cls in MESSAGES}
        return messages | {name_of(cls): why for cls, why in self.declared.classes.items()}

    def add_graph(self, graph: AnyGraph) -> None:
        if id(graph) in self.graphs:
            return
        self.graphs[id(graph)] = graph
        builder = getattr(graph, "builder", None)
        if isinstance(builder, StateGraph):
            self.add_builder(builder)
            return
        self.declared.add(graph.context_schema, "the context schema")
        for name, node in graph.nodes.items():
            # Only an entrypoint's function knows the names in its quoted annotations.
            function = getattr(node.bound, "func", None) or getattr(node.bound, "afunc", None)
            for parameter, hint in _annotations(function).items():
                if parameter not in ("config", "store", "writer", "runtime"):
                    self.declared.add(hint, f"{name}({parameter})", _unwrapped(function))
            self._add_reachable(name, node.bound)
        self._add_channels(graph.channels)

    def add_builder(self, builder: StateGraph[Any, Any, Any, Any]) -> None:
        for role in ("state", "input", "output", "context"):
            self.declared.add(getattr(builder, f"{role}_schema"), f"the {role} schema")
        for name, node in builder.nodes.items():
            self.declared.add(node.input_schema, f"the input of node {name}")
            self._add_input(name, node.runnable)
            self._add_reachable(name, node.runnable)
        for name, branches in builder.branches.items():
            for branch in branches.values():
                self.declared.add(branch.input_schema, f"the input of a branch from {name}")
                self._add_reachable(name, branch.path)
        # The schemas have said what is opaque in these channels already.
        opaque = dict(self.declared.opaque)
        self._add_channels(builder.channels)
        self.declared.opaque = opaque

    def _add_input(self, name: str, runnable: object) -> None:
        """Declare a node's input type. LangGraph takes only a schema, but a `Send` carries any."""
        function: Any = getattr(runnable, "func", None) or getattr(runnable, "afunc", None)
        if _is_framework(function) or not _annotations(function):
            return
        with suppress(TypeError, ValueError):  # Not everything that can be called has a signature.
            for parameter in list(signature_of(function).parameters.values())[:1]:
                if parameter.annotation is not parameter.empty:
                    why = f"the input of node {name}"
                    self.declared.add(parameter.annotation, why, _unwrapped(function))

    def _add_channels(self, channels: dict[str, Any]) -> None:
        for name, channel in channels.items():
            if name in (TASKS, START, END, "__previous__"):
                continue
            for hint in (getattr(channel, "ValueType", None), getattr(channel, "UpdateType", None)):
                self.declared.add(hint, f"channel {name}")
            reducer = reducer_of(channel)
            if _is_framework(function := _unwrapped(reducer)) and "messages" in function.__name__:
                self.declared.add(BaseMessage, f"channel {name}")
            if not _is_framework(reducer):
                for hint in _annotations(reducer).values():
                    self.declared.add(hint, f"the reducer of {name}", _unwrapped(reducer))

    def _add_reachable(self, node: str, start: object) -> None:
        for found in self._reach.explore(start):
            if isinstance(found, Pregel):
                if found is not unbound(start):
                    self.called.append((node, found))
                self.add_graph(found)
            elif isinstance(found, ResponseSchema):
                self.declared.add(found.schema, f"the response format of node {node}")
            else:
                function = _unwrapped(found.func)
                result = _annotations(function).get("return", Any)
                name = getattr(function, "__name__", node)
                self.declared.add(result, f"the result of task {name}", function)


def derive(graph: object) -> Derivation:
    """Return the classes that a graph declares, and the graphs that it can reach."""
    derivation = Derivation()
    if isinstance(graph, StateGraph):
        derivation.add_builder(graph)
    elif isinstance(graph, Pregel):
        derivation.add_graph(graph)
    else:
        raise ConfigError(
            f"Expected a LangGraph graph, found a {type(graph).__name__}",
            "Pass a StateGraph, what its compile() returns, an agent or an @entrypoint.",
        )
    return derivation


def unbound(runnable: object) -> object:
    """Return what `with_retry`, `bind` and their like have wrapped."""
    while isinstance(runnable, RunnableBindingBase):
        runnable = runnable.bound
    return runnable


def _unwrapped(function: Any) -> Any:
    """Return the function whose annotations describe a callable."""
    for _ in range(20):
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif inspect.isroutine(function) or function is None:
            return inspect.unwrap(function) if function else None
        else:
            function = getattr(function, "__wrapped__", None) or type(function).__call__
    return function


def _annotations(function: Any) -> dict[str, Any]:
    function = _unwrapped(function)
    return hints.own_annotations(function) if inspect.isfunction(function) else {}


def _is_framework(function: object) -> bool:
    return package_of(function) in ("langgraph", "langchain", "langchain_core")
