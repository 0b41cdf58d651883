"""Ordinary programs that adding `protect` must leave working, and never change silently."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import json
import random
import threading
import time
import warnings
import zoneinfo
from typing import Annotated, Any, Generic, NamedTuple, TypedDict, TypeVar
from unittest.mock import Mock

import bson
import bson.tz_util
import numpy as np
import pandas as pd
import pydantic
import pydantic.v1
import pytest
import sqlalchemy
from langchain_core.agents import AgentAction
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from langgraph.graph import add_messages

from sealpoint import (
    BlockedTypeError,
    Codec,
    CorruptDataError,
    EncodeError,
    InexactValueWarning,
    JsonPlusSerializer,
    RestoreError,
    SealpointError,
    UnlistedTypeWarning,
    allowlist,
    protect,
)
from sealpoint.codec.settings import Settings
from sealpoint.codec.survey import Surveyor
from sealpoint.policy.derive import derive
from sealpoint.policy.suspicion import is_suspicious

from tests.support.graphs import Canary, ext, holding, packed, pausing, round_trip, strict
from tests.support.values import exactly

T = TypeVar("T")
THREAD = {"configurable": {"thread_id": "t"}}


class Category(enum.StrEnum):
    SAFE = "safe"


class Level(enum.IntEnum):
    LOW = 1


class Colour(enum.Enum):
    RED = "red"


class Details(pydantic.BaseModel):
    cached: int = 0


class Usage(pydantic.BaseModel, extra="allow"):
    total: int = pydantic.Field(alias="totalTokens")
    details: Details | None = None

    @pydantic.computed_field
    @property
    def double(self) -> int:
        return 2 * self.total


class OldUsage(pydantic.v1.BaseModel):
    total: int


class Tags(pydantic.RootModel[list[str]]):
    pass


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


@dataclasses.dataclass
class Span:
    low: int

    @dataclasses.dataclass
    class Nested:
        n: int


class Pair(NamedTuple):
    left: int
    right: str


class Text(str):
    pass


class Items(list):
    pass


class Config(dict):
    pass


class Ordered(collections.OrderedDict):
    pass


class Price(decimal.Decimal):
    pass


class Moment(dt.datetime):
    pass


def having(obj, **attributes):
    vars(obj).update(attributes)
    return obj


def in_message(value):
    return AIMessage("", id="1", additional_kwargs={"held": value})


def written(serde, value, category):
    """The stored form, and the warnings of the first two writes, which are all of one category."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        serde.dumps_typed(value)
        stored = serde.dumps_typed(value)
    assert {warning.category for warning in caught} == {category}
    return stored, [str(warning.message) for warning in caught]


def statuses(stored, **options):
    survey = Surveyor(Settings()).survey(*stored, **options)
    assert not survey.calls
    assert survey.fault is None
    return {status for _, status, _ in survey.uses}


def through_a_graph(hint, value, **options):
    graph = protect(pausing(InMemorySaver(), holding(hint)), **options)
    graph.invoke({"value": value}, THREAD)
    return graph.get_state(THREAD).values["value"]


# Undeclared objects that stock flattens

ANYWHERE = [
    *(bson.Int64(2**40), Text("a"), having(Text("a"), language="en"), Items([1])),
    *(Config(a=Config(b=1)), having(Config(a=1), source="env"), Ordered(b=1, a=2)),
    *(Config({(1, 2): 3}), {Category.SAFE: 1, Colour.RED: 2}, Span.Nested(1)),
]
IN_A_MODEL = [
    *(Details(), Usage(totalTokens=3, details=Details(cached=1), cost=0.5), Span(1)),
    *(Pair(1, "a"), Tags(["a"]), [{"deep": [Span(1)]}], Page[Details](items=[Details()])),
]
UNDECLARED = [
    *(bson.Int64, Text, Items, Config, Ordered, Category, Colour, Span.Nested, Details, Usage),
    *(Span, Pair, Tags, Page, Level, Price, Moment, OldUsage),
]
FLATTENED = [*([value] for value in ANYWHERE), *map(in_message, ANYWHERE + IN_A_MODEL)]


@pytest.mark.parametrize("value", FLATTENED, ids=lambda value: repr(value)[-70:])
def test_comes_back_as_from_stock_or_exactly_once_allowed(value):
    stored, messages = written(strict(), value, UnlistedTypeWarning)
    assert len(messages) == 1
    assert "plain data" in messages[0]
    assert "allow=[" in messages[0]
    from_stock = Stock().loads_typed(Stock().dumps_typed(value))
    assert repr(strict().loads_typed(stored)) == repr(from_stock)
    assert repr(Stock().loads_typed(stored)) == repr(from_stock)
    assert exactly(value, strict(*UNDECLARED).loads_typed(stored))
    assert statuses(stored) <= {"safe"}


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        *((Category.SAFE, "safe"), (Level.LOW, 1), ({Category.SAFE}, {"safe"})),
        (Moment(2024, 1, 2), dt.datetime(2024, 1, 2)),
        (OldUsage(total=1), {"total": 1}),
        (
            Usage(totalTokens=1, c=Colour.RED),
            {"total": 1, "details": None, "c": "red", "double": 2},
        ),
    ],
    ids=repr,
)
def test_a_providers_values_in_a_message(value, plain):
    stored, _ = written(strict(), in_message(value), UnlistedTypeWarning)
    assert exactly(in_message(plain), strict().loads_typed(stored))
    assert exactly(in_message(value), strict(*UNDECLARED).loads_typed(stored))


def test_nothing_of_a_flattened_class_is_built():
    stored, _ = written(strict(), in_message(Canary("a")), UnlistedTypeWarning)
    Canary.built.clear()
    for reader in strict(), Stock():
        assert reader.loads_typed(stored) == in_message({"note": "a"})
    assert not Canary.built


@pytest.mark.parametrize("value", [Details(), Span(1), Category.SAFE, in_message(Colour.RED)])
def test_what_stock_would_rebuild_stays_blocked(value):
    stored, (message,) = written(strict(), [value], UnlistedTypeWarning)
    assert "blocked" in message
    with pytest.raises(BlockedTypeError):
        strict().loads_typed(stored)


@pytest.mark.parametrize("value", [Details(), Text("a"), Category.SAFE])
def test_a_class_that_was_allowed_when_written_is_never_flattened(value):
    with pytest.raises(BlockedTypeError):
        strict().loads_typed(strict(type(value)).dumps_typed(in_message(value)))


def test_one_class_is_flattened_in_a_message_and_blocked_outside():
    serde = strict()
    inside, _ = written(serde, in_message(Details()), UnlistedTypeWarning)
    outside, _ = written(serde, [Details()], UnlistedTypeWarning)
    assert serde.loads_typed(inside) == in_message({"cached": 0})
    with pytest.raises(BlockedTypeError):
        serde.loads_typed(outside)


def test_report_mode_gives_the_object_and_enforcing_later_flattens_it(caplog):
    reporting = JsonPlusSerializer.from_settings(Settings(builds_everything=True, reports=True))
    stored, _ = written(reporting, in_message(Details()), UnlistedTypeWarning)
    assert reporting.loads_typed(stored) == in_message(Details())
    assert not caplog.messages
    assert strict().loads_typed(stored) == in_message({"cached": 0})


def test_deeply_nested_subclasses_take_no_time_to_speak_of():
    value, plain = {}, {}
    for _ in range(60):
        value, plain = having(Config(inner=value), lock=threading.Lock()), {"inner": plain}
    assert strict().loads_typed(written(strict(), value, InexactValueWarning)[0]) == plain


class Response(pydantic.BaseModel, extra="allow"):
    payload: Any = None
    details: Details | None = None
    turns: int = 0

    @pydantic.model_validator(mode="before")
    @classmethod
    def rebuild(cls, data):
        if isinstance(data.get("payload"), dict):
            data = {**data, "payload": Span(**data["payload"])}
        return {**data, "turns": data.get("turns", 0) + 1}


class MoreDetails(Details):
    audio: int = 0


def test_a_declared_parent_validates_what_was_flattened_and_nothing_else():
    value = Response(payload=Span(1), details=MoreDetails(cached=2))
    stored, _ = written(strict(Response, Details), value, UnlistedTypeWarning)
    loaded = strict(Response, Details).loads_typed(stored)
    assert (loaded.payload, loaded.details, loaded.turns) == (Span(1), Details(cached=2), 1)


def test_a_field_that_takes_any_model_keeps_the_data():
    class Step(pydantic.BaseModel):
        result: pydantic.BaseModel
        earlier: list[pydantic.SerializeAsAny[pydantic.BaseModel]]

    stored, _ = written(
        strict(Step), Step(result=Details(), earlier=[Details()]), UnlistedTypeWarning
    )
    assert vars(strict(Step).loads_typed(stored)) == {
        "result": {"cached": 0},
        "earlier": [{"cached": 0}],
    }


def test_a_declared_parent_validates_the_data_of_a_class_made_at_run_time():
    value = Response(details=pydantic.create_model("Made", __base__=Details)(cached=2))
    stored, _ = written(strict(Response, Details), value, InexactValueWarning)
    assert strict(Response, Details).loads_typed(stored).details == Details(cached=2)


@pytest.mark.parametrize(
    "record",
    [
        ext(2, Canary.__module__, "Canary[=]", {"note": "x"}),
        ext(0, "elsewhere", f"str[={__name__}:Text]", "x"),
    ],
)
def test_a_carrier_hides_nothing_that_stock_would_import(record):
    assert "blocked" in statuses(packed(record))
    with pytest.raises(BlockedTypeError):
        strict(Text).loads_typed(packed(record))


# Values with no exact form


class Zone(dt.tzinfo):
    def __init__(self, hours):
        self.offset = dt.timedelta(hours=hours)

    def utcoffset(self, _):
        return self.offset


class Dumpable:
    def model_dump(self):
        return {"n": 1}


class Vault:
    def get_secret_value(self):
        return "key"


def query_rows():
    with (engine := sqlalchemy.create_engine("sqlite://")).connect() as db:
        rows = db.execute(sqlalchemy.text("SELECT 'tea' AS item")).all()
    engine.dispose()
    return rows


def linked_strings():
    strings = [Text(n) for n in range(40)]
    for left, right in zip(strings, strings[1:] + strings[:1], strict=True):
        having(left, sibling=right, element=right)
    return strings[0]


def noon(zone):
    return dt.datetime(2024, 1, 2, 12, tzinfo=zone)


PLUS_TWO = dt.timezone(dt.timedelta(hours=2))
INEXACT = {
    "defaultdict": (collections.defaultdict(lambda: 0, tea=2), {"tea": 2}),
    "Row": (query_rows()[0], {"item": "tea"}),
    "Pandas": (next(pd.DataFrame({"n": [3]}).itertuples()), {"Index": 0, "n": 3}),
    "Zone": (noon(Zone(2)), noon(PLUS_TWO)),
    "FixedOffset": (noon(bson.tz_util.FixedOffset(120, "two")), noon(PLUS_TWO)),
    "Text": (linked_strings(), "0"),
    "Config": (having(Config(a=1), lock=threading.Lock()), {"a": 1}),
    "Model": (pydantic.create_model("Model", n=int)(n=1), {"n": 1}),
    "Made": (dataclasses.make_dataclass("Made", ["n"])(1), {"n": 1}),
    "Mode": (enum.Enum("Mode", {"ON": "on"}).ON, "on"),
    "Dumpable": (Dumpable(), {"n": 1}),
    "Vault": (Vault(), pydantic.SecretStr("key")),
    "struct_time": (time.gmtime(0), (1970, 1, 1, 0, 0, 0, 3, 1, 0)),
    "recarray": (np.zeros(1, "i4,i4").view(np.recarray), None),
    "ndarray": (np.zeros(1, np.dtype("i4", metadata={"unit": "m"})), np.zeros(1, "i4")),
}


@pytest.mark.parametrize("name", INEXACT)
def test_an_inexact_value_is_stored_plain_with_one_warning(name):
    value, plain = INEXACT[name]
    stored, (message,) = written(strict(), {"held": [value, value]}, InexactValueWarning)
    assert f':{name} at ["held"][0] ' in message
    assert "Codec(" in message
    loaded = strict().loads_typed(stored)["held"][0]
    assert loaded.tolist() == value.tolist() if plain is None else exactly(plain, loaded)
    assert "blocked" not in statuses(stored)


@pytest.mark.parametrize("name", INEXACT)
def test_as_an_error_the_warning_refuses_every_write(name):
    serde = strict()
    for _ in range(2):
        with pytest.raises(EncodeError) as caught:
            serde.dumps_quietly([INEXACT[name][0]])
        assert isinstance(caught.value, InexactValueWarning)
        assert caught.value.path == "[0]"


def test_a_subclass_of_another_value_type_in_a_message():
    stored, _ = written(strict(), in_message(Price("1.5")), InexactValueWarning)
    for reader in strict(), Stock():
        assert exactly(decimal.Decimal("1.5"), reader.loads_typed(stored).additional_kwargs["held"])


@pytest.mark.parametrize("name", INEXACT)
def test_an_inexact_value_in_a_model_is_not_passed_off_as_exact(name):
    with pytest.raises(InexactValueWarning):
        strict(Response).dumps_quietly(in_message([Response(other=INEXACT[name][0])]))


def test_the_warning_names_the_channel_that_is_being_stored():
    serde, value = strict(), [Dumpable()]
    with serde.storing([("other", []), ("rows", value)]):
        _, (message,) = written(serde, value, InexactValueWarning)
    assert " at rows[0] " in message


def test_a_tuple_in_a_list_channel_is_stored_as_a_list():
    class State(TypedDict):
        log: Annotated[list, add_messages]
        pair: tuple
        any: Any

    settings = Settings(list_channels=derive(pausing(None, State)).list_channels)
    values = dict.fromkeys(State.__annotations__, (1,))
    with pytest.warns(InexactValueWarning, match="tuple at log"):
        stored = JsonPlusSerializer.from_settings(settings).as_declared(values)
    assert stored == {"log": [1], "pair": (1,), "any": (1,)}
    assert values["log"] == (1,)


def test_a_field_that_only_its_serializer_can_store():
    class Job(pydantic.BaseModel, arbitrary_types_allowed=True):
        done: Annotated[threading.Event, pydantic.PlainSerializer(lambda event: event.is_set())]

    stored, (message,) = written(strict(Job), Job(done=threading.Event()), InexactValueWarning)
    assert "Event at done" in message
    assert strict(Job).loads_typed(stored).done is False


def test_a_fields_own_exact_way_comes_before_an_inexact_one():
    class Holder(pydantic.BaseModel):
        held: Annotated[
            Any,
            pydantic.PlainValidator(lambda _: Dumpable()),
            pydantic.PlainSerializer(lambda _: "dumped"),
        ]

    assert type(round_trip(Holder(held=1), Holder).held) is Dumpable


def test_a_dataclass_gets_a_new_client():
    @dataclasses.dataclass
    class Service:
        url: str

        def __post_init__(self):
            self.client = threading.Event()

    stored, _ = written(strict(Service), Service("a"), InexactValueWarning)
    assert type(strict(Service).loads_typed(stored).client) is threading.Event


def test_pickle_fallback_keeps_such_a_value_exact():
    assert type(round_trip(Dumpable(), pickle_fallback=True)) is Dumpable


class Tag:
    def __getattr__(self, name):
        return None


@pytest.mark.parametrize("value", [object(), Tag(), Mock()])
def test_what_has_no_data_is_a_type_error(value):
    with pytest.raises(TypeError) as caught:
        strict().dumps_typed(value)
    assert type(caught.value) is EncodeError


# What stock wrote


@dataclasses.dataclass
class Exportable:
    n: int

    def dict(self):
        return dataclasses.asdict(self)


def test_a_dataclass_that_stock_took_for_a_model():
    assert strict(Exportable).loads_typed(Stock().dumps_typed(Exportable(1))) == Exportable(1)


def test_a_codec_reads_what_stock_wrote_for_its_class():
    rows = query_rows()
    codecs = [Codec(Vault, repr, lambda data: ("vault", data)), Codec(type(rows[0]), list, dict)]
    loaded = strict(codecs=codecs).loads_typed(Stock().dumps_typed([Vault(), *rows]))
    assert loaded == [("vault", "key"), {"item": "tea"}]
    with pytest.raises(CorruptDataError):
        strict(codecs=codecs).loads_typed(packed(ext(1, __name__, "Vault", [])))


@pytest.mark.parametrize("name", ["Row", "Pandas", "Made"])
def test_stocks_row_of_a_class_that_nobody_could_allow_is_its_data(name, monkeypatch):
    # From Python 3.12 on it has its caller's module, and looks like any class that was removed.
    monkeypatch.setattr(type(INEXACT["Made"][0]), "__module__", "types")
    stored = Stock().dumps_typed([INEXACT[name][0]])
    assert strict().loads_typed(stored) == Stock().loads_typed(stored)
    assert "blocked" not in statuses(stored)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, False) for name in ("httpx:codes", "abc:get_weather", f"{__name__}:a title")),
        *((name, False) for name in ("pandas.core.frame:Sale", "numpy.linalg:SVDResult")),
        *((name, False) for name in ("builtins:ValueError", "inspect:ArgInfo", "shop:Order")),
        *((name, True) for name in ("os:getcwd", "threading:Thread", "types:FunctionType")),
        *((name, True) for name in (f"{__name__}:noon", "shop:place_order", "os:path.join")),
    ],
)
def test_only_what_no_encoder_writes_is_suspicious(name, expected):
    assert is_suspicious(tuple(name.split(":"))) is expected


class Serialized(pydantic.BaseModel):
    held: Any

    @pydantic.field_serializer("held")
    def hide(self, _):
        return None


@pytest.mark.parametrize(
    ("value", "path"),
    [
        (Serialized(held=[Colour.RED]), "held[0]"),
        (having(Span(1), extra=Colour.RED), "extra"),
    ],
)
def test_a_path_shows_none_of_the_formats_own_keys(value, path):
    stored = strict(Serialized, Span, Colour).dumps_typed(value)
    with pytest.raises(BlockedTypeError) as caught:
        strict(Serialized, Span).loads_typed(stored)
    assert caught.value.path == path


def test_a_path_stops_at_a_dict_whose_key_is_at_fault():
    with pytest.raises(BlockedTypeError) as blocked:
        strict().loads_typed(strict(Colour).dumps_typed({"map": {Colour.RED: 1}}))
    with pytest.raises(EncodeError) as refused:
        strict().dumps_typed({"map": {(1,): 1, "1": 2, dt.date.max: 3, threading.Lock(): 4}})
    assert blocked.value.path == '["map"]'
    assert refused.value.path.startswith('["map"]')


# Derivation


class Cited(AIMessage):
    sources: list[Span]


class Clause(Document):
    number: int = 0


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        *(
            (hint, [Cited("a", id="1", sources=[Span(1)])])
            for hint in (list[BaseMessage], list[AnyMessage], Annotated[list, add_messages])
        ),
        (list[Document], [Clause("a", number=1)]),
        (PromptTemplate, PromptTemplate.from_template("{x}", output_parser=StrOutputParser())),
        (ChatPromptTemplate, ChatPromptTemplate([("system", "{x}"), MessagesPlaceholder("log")])),
    ],
    ids=lambda part: repr(part)[:30],
)
def test_derived_without_being_named(hint, value):
    assert through_a_graph(hint, value) == value


def test_a_declared_moment_brings_its_packages_zones():
    assert through_a_graph(Moment, Moment(2024, 1, 2, tzinfo=Zone(2))).tzinfo.offset.seconds == 7200


def test_a_zones_subclass_in_a_plain_datetime_keeps_its_rules():
    stored, _ = written(strict(), noon(Paris("Europe/Paris")), UnlistedTypeWarning)
    assert strict().loads_typed(stored).tzinfo is zoneinfo.ZoneInfo("Europe/Paris")


class Paris(zoneinfo.ZoneInfo):
    pass


def test_a_declared_chat_model_is_not_data():
    names = {name for _, name in allowlist(pausing(None, holding(FakeListChatModel)))}
    assert "FakeListChatModel" not in names


# Records that the application sealed itself


def trusting():
    return JsonPlusSerializer.from_settings(Settings(trusts=True, may_import=False))


@pytest.mark.parametrize(
    "value",
    [*FLATTENED, [Span(1), Details(), Colour.RED, Pair(1, "a")], in_message(having(Price(1), n=1))],
    ids=lambda value: repr(value)[-50:],
)
def test_trust_needs_no_declaration(value):
    stored = trusting().dumps_typed(value)
    assert exactly(value, trusting().loads_typed(stored))
    assert "blocked" not in statuses(stored, trusted=True)


def test_trust_through_a_sealed_graph(keys):
    value = {"span": Span(1), "message": in_message(Details())}
    assert through_a_graph(dict[str, Any], value, keys=keys, trust_sealed=True) == value


def test_without_the_trust_its_records_follow_the_rule():
    assert strict().loads_typed(trusting().dumps_typed(Text("a"))) == "a"
    with pytest.raises(BlockedTypeError):
        strict().loads_typed(trusting().dumps_typed(Span(1)))


@pytest.mark.parametrize(
    ("record", "error"),
    [
        (ext(1, "os", "getcwd", []), BlockedTypeError),
        (ext(1, "threading", "Event", []), BlockedTypeError),
        (ext(0, Canary.__module__, "Canary", "x"), BlockedTypeError),
        (ext(2, Canary.__module__, "Canary", {"note": "x"}), CorruptDataError),
        (ext(2, "this", "Zen", {}), RestoreError),
    ],
)
def test_trust_calls_nothing_and_imports_nothing(record, error, capsys):
    with pytest.raises(error):
        trusting().loads_typed(packed(record))
    assert not Canary.built
    assert not capsys.readouterr().out


# The drop-in serializer


def test_a_state_class_defined_in_a_function():
    class State(pydantic.BaseModel):
        n: int

    graph = pausing(InMemorySaver(serde=JsonPlusSerializer()), State)
    with pytest.warns(InexactValueWarning, match="defined in a function"):
        assert graph.invoke(State(n=1), THREAD) == {"n": 1}


def as_json(value):
    return "json", json.dumps(value).encode()


@pytest.mark.parametrize("value", [AgentAction("a", "b", "c"), PromptTemplate.from_template("{x}")])
def test_langchains_old_json_ids(value):
    path = (*type(value).__module__.split("."), type(value).__name__)
    for options in {"allowed_json_modules": [path]}, {"allowed_msgpack_modules": [type(value)]}, {}:
        assert JsonPlusSerializer(**options).loads_typed(as_json(dumpd(value))) == value


@pytest.mark.parametrize("allowed", [True, [Canary]])
@pytest.mark.parametrize("for_json", [[], [(__name__, "Span")]])
def test_an_explicit_json_list_limits_json(allowed, for_json):
    serde = JsonPlusSerializer(allowed_msgpack_modules=allowed, allowed_json_modules=for_json)
    path = [*Canary.__module__.split("."), "Canary"]
    envelope = {"lc": 2, "type": "constructor", "id": path, "kwargs": {"note": "x"}}
    assert serde.loads_typed(as_json(envelope)) == envelope
    assert not Canary.built


@pytest.mark.parametrize("for_json", [None, True])
def test_json_calls_no_function(for_json):
    envelope = {"lc": 2, "type": "constructor", "id": ["os", "getcwd"]}
    serde = JsonPlusSerializer(allowed_json_modules=for_json)
    assert serde.loads_typed(as_json(envelope)) == envelope


@pytest.mark.filterwarnings("ignore::sealpoint.SealpointWarning")
def test_a_survey_and_a_load_agree_on_edited_carriers():
    chance, readers = random.Random(9), [strict(), strict(*UNDECLARED)]
    pairs = [(reader, Surveyor(reader.settings)) for reader in readers]
    honest = [strict().dumps_typed(value)[1] for value in FLATTENED]
    for _ in range(2000):
        data = bytearray(chance.choice(honest))
        data[chance.randrange(len(data))] = chance.choice(data)
        reader, surveyor = chance.choice(pairs)
        survey = surveyor.survey("msgpack", bytes(data))
        is_blocked = bool(survey.calls) or any(use[1] == "blocked" for use in survey.uses)
        try:
            reader.loads_typed(("msgpack", bytes(data)))
        except SealpointError as error:
            assert is_blocked or not isinstance(error, BlockedTypeError)
        else:
            assert not (is_blocked or survey.fault)
