"""The `graphs` of `protect_saver`, and the settings that they come to."""

import copy
import importlib.util
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from sealpoint import importing
from sealpoint.codec.settings import Settings
from sealpoint.errors import ConfigError
from sealpoint.policy.derive import Derivation, unbound
from sealpoint.policy.names import parse_name
from sealpoint.protection.options import Options
from sealpoint.protection.server.copies import Modules, is_servers_name
from sealpoint.text import printable

_SPELLING = 'Pass graphs, builders, or names as in langgraph.json, such as ["./agent.py:graph"].'


class Sources:
    """The graphs of a saver. Names are followed late: the server makes its saver first."""

    def __init__(self, graphs: object, options: Options) -> None:
        self._options = options
        self._entries = list(map(_checked, _listed(graphs)))
        self._made: dict[int, tuple[object, object]] = {}

    def early_settings(self) -> Settings:
        """Return the settings of what is at hand. It imports no graph, yet finds most mistakes."""
        options = self._options
        known = replace(
            options,
            allow=list(filter(_can_be_found, options.allow)),
            renames={old: new for old, new in options.renames.items() if _can_be_found(new)},
            upgrades={cls: up for cls, up in options.upgrades.items() if _can_be_found(cls)},
        )
        settings = known.settings_for(_derived(filter(_is_graph, self._entries)))
        return replace(settings, list_channels=frozenset())  # Another graph may disagree.

    def graphs(self) -> list[Any]:
        modules = Modules()
        return [self._graph(entry, modules) for entry in self._entries]

    def derivation(self) -> Derivation:
        return _derived(self.graphs())

    def settings(self, derivation: Derivation) -> Settings:
        settings = self._options.settings_for(derivation)
        return Modules().with_copies(settings)

    def _graph(self, entry: Any, modules: Modules) -> object:
        found, label = entry, getattr(entry, "__name__", "a factory")
        if isinstance(entry, str):
            where, label = importing.split_spec(entry, "graph")[0], entry
            loaded = modules.of_file(where) if where.endswith(".py") else None
            module = loaded[-1] if loaded else importing.import_module_at(where)
            found = importing.named_in(module, entry)
        if importing.is_factory(found):
            if id(found) not in self._made:
                self._made[id(found)] = found, _made_by(found, label)
            found = self._made[id(found)][1]
        if not _is_graph(found := unbound(found)):
            raise ConfigError(
                f"{printable(label)} gives a {type(found).__name__}, which is not a graph",
                _SPELLING,
            )
        return found


def _listed(graphs: object) -> list[Any]:
    if isinstance(graphs, Mapping):
        return [e.get("path") if isinstance(e, Mapping) else e for e in graphs.values()]
    is_one = isinstance(graphs, str | bytes | Runnable) or not isinstance(graphs, Iterable)
    return [graphs] if is_one else list(graphs)  # type: ignore[call-overload]


def _checked(entry: object) -> object:
    if isinstance(entry, str):
        where, _ = importing.split_spec(entry, "graph")
        package = where.partition(".")[0]
        if where.endswith(".py"):
            if not os.path.isfile(where):
                raise ConfigError(
                    f"There is no file at {printable(where)}",
                    "A path starts from the folder that the server runs in.",
                )
        elif package not in sys.modules and not (package and importlib.util.find_spec(package)):
            raise ConfigError(f"There is no module {printable(where)}", _SPELLING)
    elif not _is_graph(entry := unbound(entry)) and not importing.is_factory(entry):
        raise ConfigError(f"graphs holds a {type(entry).__name__}, which is not a graph", _SPELLING)
    return entry


def _is_graph(thing: object) -> bool:
    return isinstance(thing, Pregel | StateGraph)


def _can_be_found(spec: object) -> bool:
    return isinstance(spec, type) or not is_servers_name(parse_name(spec)[0])


def _made_by(factory: object, label: str) -> object:
    try:
        with ExitStack() as opened:
            return importing.made_by(factory, label, "graph", opened)
    except ConfigError as error:
        raise ConfigError(
            error.problem,
            "protect_saver calls a factory once, with an empty config. If it needs more, name a "
            "graph or builder with the same state in its place.",
        ) from None


def _derived(graphs: Iterable[Any]) -> Derivation:
    derivation = Derivation()
    for graph in graphs:
        if isinstance(graph, StateGraph):
            derivation.add_builder(graph)
            # Only compiled graphs say which channels are lists. The copy leaves the builder open.
            with suppress(ValueError):  # It has no edges yet.
                derivation.add_graph(copy.copy(graph).compile())
        else:
            derivation.add_graph(graph)
    return derivation
