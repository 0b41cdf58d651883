"""LangGraph's allowlist rules, on our serializer and on the installed one, side by side."""

import copy
import dataclasses
import datetime as dt
import enum
import json
import logging
import pickle
import sys

import pydantic
import pydantic.v1
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde._msgpack import SAFE_MSGPACK_TYPES
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.event_hooks import register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from langgraph.types import Interrupt, Send

from sealpoint import (
    BlockedTypeError,
    ConfigError,
    CorruptDataError,
    JsonPlusSerializer,
    ProtectionWarning,
    RestoreError,
)
from sealpoint.policy.safe import SAFE_NAMES

from tests.support.graphs import Canary, ext, packed, run_python, strict
from tests.support.releases import HAS


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


@dataclasses.dataclass
class Segment:
    start: Point


class Inner(pydantic.BaseModel):
    n: int


class Outer(pydantic.BaseModel):
    inner: Inner
    colour: Colour


class Old(pydantic.v1.BaseModel):
    n: int


VALUES = [
    *(Colour.RED, Point(1), Old(n=1), Outer(inner=Inner(n=1), colour=Colour.RED)),
    *(
        Segment(Point(1)),
        AIMessage("hi"),
        {dt.date(2024, 1, 2)},
        dt.datetime(2024, 1, 2, tzinfo=dt.UTC),
    ),
]
SETTINGS = [
    *(True, None, [], [Point], [(__name__, "Colour"), (__name__, "Old")], [Outer, Segment]),
    [("tests.codec", "Point"), (__name__, "Poin")],
]


@pytest.fixture
def events():
    seen = []
    unregister = register_serde_event_listener(seen.append)
    yield seen
    unregister()


@pytest.mark.parametrize("allowed", SETTINGS, ids=repr)
@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_agrees_with_stock_on_values_and_events(value, allowed, events):
    stored = Stock().dumps_typed([value, value])
    expected = Stock(allowed_msgpack_modules=allowed).loads_typed(stored)
    expected_events = sorted(map(repr, events))
    events.clear()
    ours = JsonPlusSerializer(allowed_msgpack_modules=allowed)
    assert repr(ours.loads_typed(stored)) == repr(expected)
    assert sorted(map(repr, events)) == expected_events
    our_bytes = JsonPlusSerializer(allowed_msgpack_modules=True).dumps_typed([value, value])
    assert repr(ours.loads_typed(our_bytes)) == repr(expected)


@pytest.mark.parametrize("allowed", [True, None, [Canary]])
def test_no_method_is_called_under_any_setting(allowed, events):
    stored = packed(ext(3, Canary.__module__, "Canary", "text", "__call__"))
    for serde in Stock, JsonPlusSerializer:
        assert serde(allowed_msgpack_modules=allowed).loads_typed(stored) == "text"
    assert events[0] == events[1]
    assert not Canary.built


@pytest.mark.quick(setting="YES")
@pytest.mark.quick(setting="on")
@pytest.mark.parametrize("setting", ["1", "true", "YES", "0", "on", ""])
def test_environment_variable_and_the_list_derived_at_compile(setting):
    program = """
        import sealpoint, refund_app
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
        for make in Stock, sealpoint.JsonPlusSerializer:
            graph = refund_app.build(InMemorySaver(serde=make()))
            refund_app.ask(graph, "t")
            bare = make().loads_typed(Stock().dumps_typed(refund_app.REFUND))
            state = graph.get_state(refund_app.thread("t")).values
            print(type(bare).__name__, type(state["refund"]).__name__)
    """
    expected = "dict Refund" if setting in ("1", "true", "YES") else "Refund Refund"
    assert run_python(program, LANGGRAPH_STRICT_MSGPACK=setting).splitlines() == [expected] * 2


def test_variable_set_after_the_import_warns_and_raises(monkeypatch):
    monkeypatch.setenv("LANGGRAPH_STRICT_MSGPACK", "true")
    with pytest.warns(ProtectionWarning, match="after LangGraph was imported"):
        serde = JsonPlusSerializer()
    with pytest.raises(BlockedTypeError):
        serde.loads_typed(Stock().dumps_typed(Point(1)))


def test_safe_set_includes_langgraphs():
    assert SAFE_MSGPACK_TYPES <= SAFE_NAMES


def test_permissive_mode_logs_each_type_once(caplog):
    serde = JsonPlusSerializer(allowed_msgpack_modules=True)
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            serde.loads_typed(serde.dumps_typed([Point(1), Point(2), dt.date.max]))
    assert ["Point" in message for message in caplog.messages] == [True]


def test_widening_returns_a_copy_and_leaves_the_original():
    stored, narrow = Stock().dumps_typed(Point(1)), strict()
    wide = narrow.with_msgpack_allowlist([(__name__, "Point")])
    assert wide.loads_typed(stored) == Point(1)
    assert wide.with_msgpack_allowlist([(__name__, "Point")]) is wide
    with pytest.raises(BlockedTypeError):
        narrow.loads_typed(stored)


def test_can_be_copied_and_pickled():
    for twin in copy.deepcopy(strict(Point)), pickle.loads(pickle.dumps(strict(Point))):
        assert twin.loads_typed(Stock().dumps_typed(Point(1))) == Point(1)


def test_works_inside_the_encrypted_serializer():
    serde = EncryptedSerializer.from_pycryptodome_aes(strict(), key=b"k" * 16)
    wide = InMemorySaver(serde=serde).with_allowlist([(__name__, "Point")]).serde
    stored = wide.dumps_typed(Point(1))
    assert stored[0] == "msgpack+aes"
    assert wide.loads_typed(stored) == Point(1)
    with pytest.raises(BlockedTypeError):
        serde.loads_typed(stored)


def test_custom_hook_decides_alone_and_warns():
    with pytest.warns(ProtectionWarning, match="bypasses"):
        serde = strict(__unpack_ext_hook__=lambda code, data: f"code {code}")
    assert serde.loads_typed(Stock().dumps_typed([Point(1)])) == ["code 2"]


def test_pickle_needs_pickle_fallback():
    serde = strict(pickle_fallback=True)
    assert serde.dumps_typed(len)[0] == "pickle"
    assert serde.loads_typed(serde.dumps_typed(len)) is len
    stored = pickle.dumps(Canary())
    Canary.built.clear()
    with pytest.raises(BlockedTypeError, match="pickle"):
        strict(Canary).loads_typed(("pickle", stored))
    assert not Canary.built


@pytest.mark.parametrize(
    "entry",
    ["app.Order", "app", "app:*", ("app",), ("app", "models", "Order"), ("app", ""), len, 3],
)
def test_misspelt_entry_is_refused(entry):
    with pytest.raises(ConfigError, match="module:Name"):
        strict(entry)


def envelope(version, module, name, **parts):
    document = {"lc": version, "type": "constructor", "id": [module, name], **parts}
    return "json", json.dumps(document).encode()


def naming(module, name):
    return {
        "code 0": packed(ext(0, module, name, "x")),
        "code 1": packed(ext(1, module, name, ["x"])),
        "code 2": packed(ext(2, module, name, {"note": "x"})),
        "code 3": packed(ext(3, module, name, "x", "fromisoformat")),
        "code 4": packed(ext(4, module, name, {"note": "x"})),
        "code 5": packed(ext(5, module, name, {"note": "x"}, "model_validate_json")),
        "code 6": packed(ext(6, ext(0, module, name, "x"), [1], "C", b"\0")),
        "code 7": packed(ext(7, ext(0, module, name, "x"))),
        "code 8": packed(ext(8, ext(0, module, name, "x"), 1)),
        "json 1": envelope(1, module, name, kwargs={"note": "x"}),
        "json 2": envelope(2, module, name, args=["x"]),
    }


@pytest.mark.parametrize("form", naming("", ""))
def test_unlisted_name_is_neither_imported_nor_called(form, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Thing: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("planted", "Thing"), (Canary.__module__, "Canary"):
        with pytest.raises(BlockedTypeError) as caught:
            strict().loads_typed(naming(*name)[form])
        assert caught.value.types == {name}
        # With plain data inside, two are malformed, and one needs a LangGraph that has deltas.
        if form not in ("code 6", "code 8") and (form != "code 7" or HAS["delta history"]):
            strict(on_blocked="data").loads_typed(naming(*name)[form])
    assert "planted" not in sys.modules
    assert not Canary.built


@pytest.mark.parametrize("form", ["code 0", "code 1", "code 2", "json 1"])
def test_the_canary_does_record_being_built(form):
    serde = JsonPlusSerializer(allowed_msgpack_modules=True)
    assert serde.loads_typed(naming(Canary.__module__, "Canary")[form]).note == "x"
    assert Canary.built


@pytest.mark.parametrize("form", ["code 0", "code 1", "code 3", "code 4", "code 5"])
def test_record_kind_must_match_the_class(form):
    with pytest.raises((CorruptDataError, RestoreError, BlockedTypeError)):
        strict(Canary).loads_typed(naming(Canary.__module__, "Canary")[form])
    assert not Canary.built


def test_a_listed_function_is_not_called():
    with pytest.raises(RestoreError, match="no such class"):
        strict(("builtins", "len")).loads_typed(packed(ext(0, "builtins", "len", "abc")))


def test_allowed_json_modules_applies_to_json_alone():
    serde = strict(allowed_json_modules=[(*__name__.split("."), "Point")])
    assert serde.loads_typed(envelope(2, __name__, "Point", kwargs={"x": 1})) == Point(1)
    with pytest.raises(BlockedTypeError):
        serde.loads_typed(Stock().dumps_typed(Point(1)))


class Scored(AIMessage):
    score: int = 0


def test_reads_the_names_and_codes_of_early_releases():
    old_interrupt = {"value": 1, "when": "during"}
    stored = packed(
        [
            ext(1, "langgraph.constants", "Send", ["node", 1]),
            ext(2, "langgraph.constants", "Interrupt", old_interrupt),
            ext(4, "langchain_core.messages.ai", "AIMessage", {"content": "a", "id": "1"}),
        ]
    )
    assert strict().loads_typed(stored) == [Send("node", 1), Interrupt(1), AIMessage("a", id="1")]
    message = Scored("a", id="1", score=2)
    assert strict(Scored).loads_typed(("json", json.dumps(message.to_json()).encode())) == message


@pytest.mark.parametrize(
    ("module", "name", "parts", "expected"),
    [
        ("builtins", "bytes", {"method": "fromhex", "args": ["00"]}, b"\0"),
        (
            "datetime",
            "time",
            {"args": [1, 2, 3, 4, None], "kwargs": {"fold": 0}},
            dt.time(1, 2, 3, 4),
        ),
        ("datetime", "timedelta", {"args": [1, 0, 0]}, dt.timedelta(1)),
        ("langgraph.types", "Send", {"kwargs": {"node": "a", "arg": 1}}, Send("a", 1)),
    ],
)
def test_json_envelopes_of_value_types(module, name, parts, expected):
    assert strict().loads_typed(envelope(2, module, name, **parts)) == expected


def test_a_json_secret_does_not_read_the_environment():
    secret = {"lc": 1, "type": "secret", "id": ["PATH"]}
    assert strict().loads_typed(("json", json.dumps(secret).encode())) == secret


def test_one_error_lists_every_blocked_type():
    stored = Stock().dumps_typed({"a": [1, Point(1)], "b": Colour.RED, "c": Old(n=7731)})
    with pytest.raises(BlockedTypeError) as caught:
        strict().loads_typed(stored)
    names = [f"{__name__}:{name}" for name in ("Colour", "Old", "Point")]
    assert f"allow={json.dumps(names)}" in str(caught.value)
    assert caught.value.path == '["a"][1]'
    assert "7731" not in str(caught.value)
    assert pickle.loads(pickle.dumps(caught.value)).types == caught.value.types


def test_a_name_that_no_encoder_writes_is_not_offered_for_allowing():
    with pytest.raises(BlockedTypeError, match="compromised") as caught:
        strict().loads_typed(packed(ext(1, "os", "getcwd", [])))
    assert 'allow=["os' not in str(caught.value)


def test_an_array_imports_nothing_where_numpy_is_loaded():
    program = """
        import sys, numpy, ormsgpack, sealpoint
        array = ormsgpack.Ext(6, ormsgpack.packb(["|u1", [1], "C", b"a"]))
        serde = sealpoint.JsonPlusSerializer(allowed_msgpack_modules=None)
        before = set(sys.modules)
        print(serde.loads_typed(("msgpack", ormsgpack.packb(array))), set(sys.modules) - before)
    """
    assert run_python(program) == "[97] set()"


def test_an_array_does_not_import_numpy():
    program = """
        import sys, ormsgpack, sealpoint
        array = ormsgpack.Ext(6, ormsgpack.packb(["|u1", [1], "C", b"a"]))
        serde = sealpoint.JsonPlusSerializer(allowed_msgpack_modules=None)
        try:
            serde.loads_typed(("msgpack", ormsgpack.packb(array)))
        except sealpoint.RestoreError as error:
            print("import numpy" in str(error), "numpy" in sys.modules)
    """
    assert run_python(program) == "True False"
