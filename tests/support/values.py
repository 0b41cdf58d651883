"""One value for each form that a class or a value type can take."""

import array
import collections
import dataclasses
import datetime as dt
import decimal
import enum
import functools
import ipaddress
import pathlib
import re
import threading
import types
import uuid
import zoneinfo
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import dateutil.tz
import numpy as np
import pandas as pd
import pydantic
import pydantic.v1
import pydantic.v1.generics
import pytz
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, RemoveMessage
from langgraph.store.base import Item
from langgraph.types import Command, Interrupt, Overwrite, Send

import round_trips
from round_trips import Crate, Dog, Home, Hue, Lamp, Pet, Point, Price
from tests.support.releases import HAS

T = TypeVar("T")
PARIS = zoneinfo.ZoneInfo("Europe/Paris")


class Rule(enum.StrEnum):
    DENY = "deny"


class Access(enum.Flag):
    READ = enum.auto()
    WRITE = enum.auto()


class Bits(enum.IntFlag):
    LOW = 1


class Planet(enum.Enum):
    EARTH = (5.9, 6.3)
    UNKNOWN = object()


class Fan:
    class Mode(enum.Enum):
        OFF = "off"


class Loose(pydantic.BaseModel, extra="allow"):
    rule: Literal[Rule.DENY] = Rule.DENY
    size: int = 1

    @pydantic.computed_field
    def double(self) -> int:
        return self.size * 2

    @functools.cached_property
    def lock(self):
        return threading.Lock()


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __eq__(self, other):
        return self.cents == other.cents

    def __repr__(self):
        return f"Money({self.cents})"


class Invoice(pydantic.BaseModel, frozen=True):
    total: Annotated[
        Money,
        pydantic.PlainValidator(lambda v: v if isinstance(v, Money) else Money(v)),
        pydantic.PlainSerializer(lambda money: money.cents),
    ]
    due: dt.date

    @pydantic.field_serializer("due")
    def as_text(self, due):
        return due.isoformat()


class Kennel(pydantic.BaseModel):
    pets: list[Pet]
    boss: Pet | None = None
    prices: dict[str, Price] = {}


class Legacy(pydantic.v1.BaseModel, extra="allow"):
    page_size: int = pydantic.v1.Field(alias="pageSize")
    tags: tuple[str, ...] = ()

    @pydantic.v1.validator("page_size")
    def doubled(cls, size):
        return size * 2


class LegacyNames(pydantic.v1.BaseModel):
    __root__: list[str]


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Slotted:
    key: tuple[int, ...]


@dataclasses.dataclass
class Scaled(Generic[T]):
    amount: int
    factor: dataclasses.InitVar[int] = 1

    def __post_init__(self, factor):
        self.amount *= factor
        self.label = f"x{factor}"


@pydantic.dataclasses.dataclass
class Checked:
    price: Price


class Doubling:
    def __get__(self, obj, _owner):
        return 0 if obj is None else vars(obj)["n"]

    def __set__(self, obj, n):
        vars(obj)["n"] = n * 2


@dataclasses.dataclass
class Managed:
    n: int = Doubling()


@dataclasses.dataclass
class Failure(Exception):
    code: int


class Encoded(pydantic.BaseModel):
    data: pydantic.Base64Bytes
    cents: Annotated[
        int,
        pydantic.PlainSerializer(lambda cents: cents / 100),
        pydantic.BeforeValidator(lambda euros: round(euros * 100)),
    ]


class Picky(pydantic.BaseModel):
    pet: Pet | None
    note: str = None

    @pydantic.field_validator("pet", mode="before")
    @classmethod
    def only_dicts(cls, pet):
        return pet if isinstance(pet, dict) else None


class LegacyCrate(pydantic.v1.generics.GenericModel, Generic[T]):
    item: T


class Open(enum.IntEnum):
    UNKNOWN = -1

    @classmethod
    def _missing_(cls, value):
        member = int.__new__(cls, value)
        member._name_, member._value_ = "UNKNOWN", value
        return member


class Tagged(str):
    pass


class Stack(list):
    def __init__(self, *items, owner="nobody"):
        super().__init__(items)
        self.owner = owner


class Moment(dt.datetime):
    pass


class Span(NamedTuple):
    start: Point
    length: int = 1


CLASSES = [
    *round_trips.CLASSES,
    *(Rule, Access, Bits, Planet, Fan.Mode, Loose, Invoice, Kennel, Legacy, LegacyNames),
    *(Slotted, Scaled, Checked, Tagged, Stack, Moment, Span),
    *(Managed, Failure, Encoded, Picky, LegacyCrate, Open),
]


def with_cached_lock():
    loose = Loose()
    assert loose.lock
    return loose


def cases():
    noon = dt.datetime(2024, 1, 2, 12, tzinfo=dt.UTC)
    given = round_trips.cases()
    for value in given.values():
        if isinstance(value, BaseMessage):
            value.id = "1"  # Some releases make one up, and fixtures need the same each time.
    return given | {
        "extra and unset fields": Loose(note=(1, Hue.RED)),
        "cached property": with_cached_lock(),
        "custom serializers": Invoice(total=5, due=dt.date(2024, 1, 2)),
        "inlined children": Kennel(pets=[Pet(name="a")], boss=Pet(name="b")),
        "mixed children": Kennel(pets=[Pet(name="a"), Dog(name="b", tricks=1)]),
        "converted children": Kennel(pets=[], prices={"a": Price(cents=2)}),
        "dict where a model is declared": Home.model_construct(pet={"name": "a"}),
        "field never set": Pet.model_construct(),
        "nested type arguments": Crate[list[Crate[int]] | None](item=[Crate[int](item=1)]),
        "v1 model": Legacy(pageSize=2, tags=("a",), more=Hue.RED),
        "v1 root model": LegacyNames(__root__=["a"]),
        "frozen slots": {Slotted(key=(1,)): frozenset({Slotted(key=())})},
        "init-only variable": Scaled[int](2, 3),
        "pydantic dataclass": Checked(Price(cents=1)),
        "descriptor field": Managed(5),
        "dataclass exception": Failure(3),
        "encoded fields": Encoded(data=b"YWJjZA==", cents=2.5),
        "validator that reads dicts": Picky(pet={"name": "a"}),
        "v1 generic": LegacyCrate[int](item=1),
        "member made on demand": Open(77),
        "other zones": [
            noon.astimezone(dateutil.tz.gettz("Europe/Paris")),
            *(noon.astimezone(zone) for zone in (pytz.utc, pytz.timezone("Europe/Paris"))),
            noon.astimezone(pytz.FixedOffset(90)),
        ],
        "named tuples": Span(Point(1, 2)),
        "flags": [Access.READ | Access.WRITE, Access(0), Bits(9)],
        "enum values": [Planet.EARTH, Planet.UNKNOWN, Lamp.Mode.ON, Fan.Mode.OFF],
        "subclasses": [Tagged("a"), Stack(1, 2, owner="me"), Moment(2024, 1, 2, tzinfo=PARIS)],
        "text subclass": Tagged("a"),
        "keys": {1: 1, None: 2, (1, (2,)): 3, 2.5: 4, b"k": 5, 2**70: 6, "\udc00": 7, Tagged(): 8},
        "keys that stock merges": {uuid.UUID(int=1): 1, str(uuid.UUID(int=1)): 2},
        "negative zero": -0.0,
        "large float": 1e23,
        "infinity": float("-inf"),
        "huge integer": -(10**4000),
        "numbers": [1j, decimal.Decimal("1.50"), decimal.Decimal("-0"), range(1, 9, 2), slice(2)],
        "bytes": b"\0\xff",
        "byte array": bytearray(b"a"),
        "times": [
            dt.time(1, 2, fold=1, tzinfo=PARIS),
            dt.timedelta(-1, 2, 3),
            noon.astimezone(dt.timezone(dt.timedelta(hours=2), "EET")),
            noon.astimezone(dateutil.tz.tzutc()),
            pydantic.TypeAdapter(dt.datetime).validate_python("2024-01-02T00:00+01:00"),
        ],
        "addresses": [ipaddress.ip_interface("10.0.0.1/8"), ipaddress.ip_network("::/0")],
        "paths": [pathlib.Path("/a/b"), pathlib.PureWindowsPath("C:/a"), pathlib.Path()],
        "patterns": [re.compile("a+", re.I), re.compile(b"b")],
        "mappings": [
            collections.OrderedDict(b=1, a=2),
            collections.defaultdict(set, {1: {2}}),
            collections.defaultdict(None),
            collections.ChainMap({"a": 1}, {"a": 2}),
            collections.UserDict(a=1),
            types.MappingProxyType({"a": 1}),
            types.SimpleNamespace(a=(1,)),
        ],
        "array module": array.array("d", [1.5]),
        "pydantic values": [
            pydantic.SecretBytes(b"a"),
            pydantic.Secret((1,)),
            pydantic.HttpUrl("https://example.com"),
            pydantic.PostgresDsn("postgres://a@b,c/d"),
        ],
        "framework": [
            Send("node", (1,), **({"timeout": 2} if HAS["TimeoutPolicy"] else {})),
            Command(update={"a": 1}, goto=Send("node", 1)),
            Interrupt((1,), "id"),
            Overwrite([1]),
            Item(value={}, key="k", namespace=("a",), created_at=noon, updated_at=noon),
            Document("text", metadata={"at": noon}),
            RemoveMessage(id="1"),
            AIMessageChunk(
                "a", id="1", tool_call_chunks=[{"name": "f", "args": "{", "id": "1", "index": 0}]
            ),
            AIMessage("a", id="1", custom=1),
        ],
        "arrays": [
            np.asfortranarray(np.arange(6.0).reshape(2, 3)),
            np.arange(10)[::3],
            np.array(1),
            np.zeros((0, 3)),
            np.array(["2024-01-02"], "M8[D]"),
            np.array([Pet(name="a"), None, (1,)], object),
            np.array(["a"], "T"),
            np.array([(1, "a")], [("n", ">i2"), ("o", object)]),
        ],
        "numpy scalars": [np.int8(1), np.bool_(True), np.str_("a\0"), np.datetime64("2024")],
        "masked array": np.ma.array([1, 2], mask=[False, True]),
        "typed columns": pd.DataFrame(
            {
                "nullable": pd.array([1, None], "Int64"),
                "category": pd.Categorical(["b", "a"], ["b", "a", "c"], ordered=True),
                "zoned": pd.date_range("2024-01-01", periods=2, tz=PARIS),
                "period": pd.period_range("2024-01", periods=2, freq="M"),
                "interval": pd.interval_range(0, 2),
                "objects": pd.Series([(1,), "a"], dtype=object),
                "text as objects": pd.Series(["a", "b"], dtype=object),
            }
        ),
        "repeated labels": pd.DataFrame(
            [[1, 2.5]],
            columns=["a", "a"],
            index=pd.MultiIndex.from_tuples([("x", 1)], names=["k", "n"]),
        ),
        "series": pd.Series([1.5], pd.date_range("2024-01-01", periods=1, freq="D"), name=("a", 1)),
        "pandas scalars": [
            pd.Timestamp("2024-10-27 00:30:00.000000001Z").tz_convert(PARIS),
            pd.Timedelta(1),
            pd.NaT,
            pd.Period("2024Q1"),
            pd.Interval(0, 1),
        ],
    }


def exactly(left: Any, right: Any) -> bool:
    """`same`, and also what it leaves out: unset fields, other attributes and pandas' labels."""
    if type(left) is not type(right):
        return False
    if isinstance(left, pd.DataFrame):
        pd.testing.assert_frame_equal(left, right, check_index_type=True, check_exact=True)
    elif isinstance(left, pd.Series):
        pd.testing.assert_series_equal(left, right, check_index_type=True, check_exact=True)
    elif isinstance(left, pydantic.BaseModel):
        fields = [name for name in type(left).model_fields if name in vars(left)]
        return (
            left.model_fields_set == right.model_fields_set
            and list(vars(right)) == fields
            and exactly(left.model_extra, right.model_extra)
            and all(exactly(vars(left)[name], vars(right)[name]) for name in fields)
        )
    elif isinstance(left, pydantic.v1.BaseModel):
        return left.__fields_set__ == right.__fields_set__ and exactly(vars(left), vars(right))
    elif type(left) is dict:
        return exactly(list(left.items()), list(right.items()))
    elif type(left) in (list, tuple):
        return len(left) == len(right) and all(map(exactly, left, right))
    elif isinstance(left, Scaled | Stack):
        own = [{k: v for k, v in vars(x).items() if k != "__orig_class__"} for x in (left, right)]
        return own[0] == own[1] and left == right
    return round_trips.same(left, right)
