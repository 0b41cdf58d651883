import abc
import dataclasses
import enum
import operator
from collections import abc as collections
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Optional,
    TypeVar,
)

import pydantic
import pydantic.v1
import pytest
from langchain_core.load.serializable import Serializable
from langchain_core.messages import AnyMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import tool
from langgraph._internal._serde import build_serde_allowlist
from langgraph.channels import LastValue, Topic
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import NodeBuilder, Pregel
from typing_extensions import ReadOnly, TypeAliasType, TypedDict

from sealpoint import ConfigError, allowlist

import refund_app
import round_trips
from tests.support.graphs import holding, pausing
from tests.support.releases import DeltaChannel

if TYPE_CHECKING:
    from nowhere import Missing


@dataclasses.dataclass
class Leaf:
    pass


@dataclasses.dataclass
class Other:
    pass


class Rule(enum.StrEnum):
    DENY = "deny"


T = TypeVar("T")
Bound = TypeVar("Bound", bound="Leaf")


class Pair(NamedTuple):
    leaf: Leaf


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


class Limited(pydantic.BaseModel, Generic[Bound]):
    item: Bound


class LeafBox(Box[Leaf]):
    pass


class Old(pydantic.v1.BaseModel):
    leaves: list[Leaf]


class Fields(TypedDict):
    leaf: ReadOnly[NotRequired[Leaf]]


@dataclasses.dataclass
class Tree:
    @dataclasses.dataclass
    class Node:
        leaf: "Leaf"

    children: list["Tree"]
    node: "Node"


@dataclasses.dataclass
class Partial:
    lost: "Missing"
    mixed: "dict[Missing.Key[int], Other]"
    leaf: Leaf


@dataclasses.dataclass
class NotValues:
    factory: collections.Callable[[Leaf], Leaf]
    cls: type[Leaf]
    shared: ClassVar[Other]


class Shape(abc.ABC):  # noqa: B024
    pass


@dataclasses.dataclass
class Circle(Shape):
    centre: Leaf


class ForeignPet(round_trips.Pet):
    pass


Nested = TypeAliasType("Nested", "list[Nested] | Leaf")
Many = TypeAliasType("Many", tuple[T, Other], type_params=(T,))


def derived(graph):
    return {name for module, name in allowlist(graph) if not module.startswith("langchain_core")}


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (Optional[Leaf], "Leaf"),  # noqa: UP045
        (dict[Rule, tuple[Leaf | None, ...]], "Rule Leaf"),
        (Annotated[list[Leaf], operator.add], "Leaf"),
        (collections.Mapping[str, collections.Sequence[Leaf]], "Leaf"),
        (Literal[Rule.DENY, "x"], "Rule"),
        (NewType("Id", Leaf), "Leaf"),
        (Pair, "Pair Leaf"),
        (Box[Leaf], "Box LeafBox Leaf"),
        (LeafBox, "LeafBox Leaf"),
        (round_trips.Crate[Leaf], "Crate Leaf"),
        (Limited, "Limited Leaf"),
        (Old, "Old Leaf"),
        (pydantic.v1.conlist(Leaf), "Leaf"),
        (pydantic.v1.HttpUrl, "HttpUrl"),
        (TypedDict("Open", {}, extra_items=Leaf), "Leaf"),
        (Fields, "Leaf"),
        (Nested, "Leaf"),
        (Many[Leaf], "Leaf Other"),
        (Tree, "Tree Tree.Node Leaf"),
        (Partial, "Partial Other Leaf"),
        (NotValues, "NotValues"),
        (Shape, "Circle Leaf"),
        (round_trips.Pet, "Pet Dog ForeignPet"),
        (Annotated[list[Leaf], DeltaChannel(lambda old, new: old)], "Leaf"),
        (Annotated[list, Topic(Leaf)], "Leaf"),
        *((broad, "") for broad in (Any, object, pydantic.BaseModel, pydantic.v1.BaseModel)),
        *((broad, "") for broad in (enum.Enum, enum.IntEnum, Serializable, Runnable)),
    ],
    ids=lambda part: repr(part)[:40],
)
def test_annotation_forms(hint, expected):
    assert derived(pausing(None, holding(hint))) == set(expected.split())


def test_includes_what_langgraph_derives():
    graph = refund_app.graph
    stocks = build_serde_allowlist(schemas=[refund_app.State])
    assert stocks <= allowlist(graph) <= stocks | allowlist(pausing(None, holding(AnyMessage)))
    assert allowlist(graph.builder) == allowlist(graph)


def test_every_schema_node_branch_and_reducer():
    a, b, c, d, e, f, g, h = (dataclasses.make_dataclass(name, []) for name in "ABCDEFGH")

    def merge(old: list, new: h) -> list:
        return old

    class State(TypedDict):
        plain: a
        merged: Annotated[list, merge]

    def schema(cls):
        return TypedDict("Schema", {cls.__name__.lower(): cls})

    def node(state: schema(e)): ...
    def branch(state: schema(f)): ...
    def worker(job: list[g]): ...

    builder = StateGraph(State, schema(b), input_schema=schema(c), output_schema=schema(d))
    builder.add_node(node).add_node(worker).add_conditional_edges(START, branch)
    assert derived(builder) == set("ABCDEFGH")


def test_forward_reference_between_local_classes():
    @dataclasses.dataclass
    class First:
        second: "Second"

    @dataclasses.dataclass
    class Second:
        pass

    assert derived(pausing(None, holding(First))) == {"First", "Second"}


@task
def fetch() -> "list[Pair]":
    return []


@task
async def classify() -> Rule:
    return Rule.DENY


def helper():
    return [fetch() for _ in range(2)]


def test_entrypoint_and_the_tasks_it_reaches():
    @entrypoint()
    def flow(start: "Other", *, previous: Tree.Node | None = None) -> entrypoint.final[Old, Circle]:
        helper()

    @entrypoint()
    async def async_flow(start: int):
        await classify()

    assert derived(flow) == {"Other", "Tree.Node", "Old", "Circle", "Pair", "Leaf"}
    assert derived(async_flow) == {"Rule"}


def test_subgraphs_however_they_are_attached():
    child = pausing(None, holding(Leaf))

    @tool
    def delegate() -> str:
        """Runs the subgraph."""
        return child.invoke({})

    class Agent:
        def __init__(self):
            self.graph = child

        def __call__(self, state):
            return self.graph.invoke(state)

    for node in (
        *(child, child.with_config(tags=["a"]), child.with_retry(), child | (lambda state: state)),
        *(lambda state: child.invoke(state), ToolNode([delegate]), Agent()),
    ):
        parent = StateGraph(holding(int)).add_node("child", node).add_edge(START, "child")
        assert derived(pausing_parent(parent.compile())) == {"Leaf"}, node


def pausing_parent(child):
    return StateGraph(holding(int)).add_node("middle", child).add_edge(START, "middle").compile()


def test_hand_built_pregel():
    node = NodeBuilder().subscribe_only("a").do(lambda value: value).write_to("b")
    channels = {"a": LastValue(Leaf), "b": LastValue(Rule)}
    graph = Pregel(nodes={"n": node}, channels=channels, input_channels="a", output_channels="b")
    assert derived(graph) == {"Leaf", "Rule"}


def test_something_that_is_not_a_graph():
    with pytest.raises(ConfigError, match="found a dict"):
        allowlist({})
