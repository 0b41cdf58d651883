"""Small real graphs, and hand-made records."""

import dataclasses
import os
import subprocess
import sys
import textwrap
from typing import Any, ClassVar, TypedDict

import ormsgpack
from langgraph.graph import START, StateGraph

from sealpoint import JsonPlusSerializer

from tests.support.servers import OFFLINE, ROOT

DATA = ROOT / "tests" / "data"


@dataclasses.dataclass
class Canary:
    """Harmless: it records being built. Making one by hand counts too."""

    note: str = ""
    built: ClassVar[list] = []

    def __new__(cls, *args, **kwargs):
        Canary.built.append(cls)
        return super().__new__(cls)


class Anything(TypedDict, total=False):
    value: Any
    other: Any


def pausing(saver, schema=Anything, **options):
    """Stores its input and pauses; resuming changes nothing."""
    builder = StateGraph(schema).add_node("wait", lambda state: None).add_edge(START, "wait")
    return builder.compile(checkpointer=saver, interrupt_before=["wait"], **options)


def holding(hint):
    return TypedDict("Holder", {"value": hint})


def strict(*allowed, **options):
    options.setdefault("on_blocked", "raise")
    return JsonPlusSerializer(allowed_msgpack_modules=list(allowed), **options)


def round_trip(value, *allowed, **options):
    """Through two serializers, twice, since a first write and read plan what later ones reuse."""
    writer, reader = strict(*allowed, **options), strict(*allowed, **options)
    reader.loads_typed(writer.dumps_typed(value))
    return reader.loads_typed(writer.dumps_typed(value))


def ext(code, *record):
    return ormsgpack.Ext(code, ormsgpack.packb(list(record)))


def packed(value):
    return "msgpack", ormsgpack.packb(value)


def python_command(*arguments, **environment):
    """The arguments and options that run this Python on this checkout's source and tests."""
    paths = os.pathsep.join(map(str, (ROOT / "src", ROOT, DATA, environment.pop("PYTHONPATH", ""))))
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("SEALPOINT_", "LANGGRAPH_"))}
    options = {"env": {**clean, **OFFLINE, "PYTHONPATH": paths, **environment}, "text": True}
    return [sys.executable, *map(str, arguments)], options


def run_python(source, *arguments, **environment):
    """Run a program in a new process, and return what it prints."""
    command, options = python_command("-c", textwrap.dedent(source), *arguments, **environment)
    result = subprocess.run(command, capture_output=True, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
