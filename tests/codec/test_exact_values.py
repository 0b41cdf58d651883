import dataclasses
import datetime as dt
import threading
from collections import defaultdict, deque
from typing import Any

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock

from sealpoint import Codec, EncodeError, RestoreError, UnlistedTypeWarning, protect

from round_trips import Dog, Home, Hue, Line, Pet, Point, Price, same
from tests.support.graphs import pausing, round_trip, strict
from tests.support.stores import Driver
from tests.support.values import CLASSES, Kennel, Money, Rule, Slotted, cases, exactly


@pytest.mark.parametrize("name", cases())
def test_comes_back_exactly(name):
    value = cases()[name]
    assert exactly(value, round_trip(value, *CLASSES))


@pytest.mark.stores("sqlite", "postgres", "postgres-async", "mongodb", "memory")
@pytest.mark.parametrize("sealed", [False, True])
def test_comes_back_through_a_graph_as_a_channel_and_nested(store, keys, sealed):
    writer, reader = (
        protect(pausing(store.saver()), allow=CLASSES, keys=keys if sealed else None)
        for _ in range(2)
    )
    for name, value in cases().items():
        state = {"value": value, "other": {"deep": [value]}}
        Driver(writer, store, name).invoke(state)
        Driver(reader, store, name).invoke(None)
        loaded = Driver(writer, store, name).state().values
        assert exactly(value, loaded["value"]), name
        nested = bytes(value) if type(value) is bytearray else value
        assert exactly({"deep": [nested]}, loaded["other"]), name


def written_by_stock():
    for name, value in cases().items():
        try:
            yield pytest.param(value, Stock().dumps_typed(value), id=name)
        except TypeError:
            continue


def no_less(ours, own, original):
    """Each part is what stock gets from its own bytes, or else what was written."""
    if repr(ours) in (repr(own), repr(original)):
        return True
    if own is None and original is not None:  # An older stock drops what it fails to rebuild.
        return True
    if type(ours) is type(own) is list and len(ours) == len(own):
        return all(map(no_less, ours, own, original))
    if isinstance(ours, pydantic.BaseModel) and type(ours) is type(own):
        return all(no_less(v, getattr(own, k), getattr(original, k)) for k, v in ours)
    return False


@pytest.mark.parametrize(("value", "own_bytes"), list(written_by_stock()))
@pytest.mark.parametrize("allowed", [True, CLASSES], ids=["default", "strict"])
def test_stock_gets_no_less_from_our_bytes_than_from_its_own(value, own_bytes, allowed):
    stock = Stock(allowed_msgpack_modules=allowed)
    ours, own = stock.loads_typed(strict(*CLASSES).dumps_typed(value)), stock.loads_typed(own_bytes)
    if repr(own).startswith(("[", "{")) and not repr(value).startswith(("[", "{")):
        # Stock has lost the type from its own bytes; from ours it gets the object or the data.
        assert type(ours) in (type(value), type(own))
    else:
        assert no_less(ours, own, value), (ours, own)


scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(min_value=2**63)
    | st.floats(allow_nan=False)
    | st.text(st.characters())
    | st.text(st.characters(categories=["Cs"]), max_size=2)
    | st.binary()
    | st.uuids()
    | st.decimals(allow_nan=False)
    | st.fractions()
    | st.dates()
    | st.timedeltas()
    | st.datetimes(timezones=st.none() | st.timezones())
    | st.ip_addresses()
    | st.sampled_from([Hue.RED, Rule.DENY])
)
hashables = st.recursive(
    scalars,
    lambda inner: (
        st.tuples(inner, inner)
        | st.frozensets(inner, max_size=1)
        | st.builds(Point, inner, inner)
        | st.builds(Slotted, key=inner)
    ),
    max_leaves=4,
)
pets = st.builds(Pet, name=st.text()) | st.builds(Dog, name=st.text(), tricks=st.integers())
mixes = st.recursive(
    hashables | pets | st.builds(Line, st.integers()) | st.builds(Kennel, pets=st.lists(pets)),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.sets(hashables, max_size=3)
        | st.dictionaries(hashables, inner, max_size=3)
        | st.builds(deque, st.lists(inner, max_size=2), st.just(5))
        | st.builds(Home.model_construct, pet=inner)
        | st.builds(ToolMessage, st.just(""), tool_call_id=st.just("1"), artifact=inner)
    ),
    max_leaves=12,
)
SHARED = strict(*CLASSES)


@given(mixes)
def test_recursive_mixes_come_back_exactly(value):
    assert exactly(value, round_trip(value, *CLASSES))
    assert exactly(value, SHARED.loads_typed(SHARED.dumps_typed(value)))


@given(st.lists(st.tuples(st.integers(), st.floats(), st.text())))
def test_frames_come_back_exactly(rows):
    frame = pd.DataFrame(rows, columns=["n", "x", "s"])
    assert exactly(frame, round_trip(frame))


def test_no_code_of_an_unchanged_class_runs_on_load():
    calls = []

    class Counted(pydantic.BaseModel):
        n: int

        @pydantic.model_validator(mode="after")
        def count(self):
            calls.append("validator")
            return self

        def model_post_init(self, _):
            calls.append("post init")

    @dataclasses.dataclass
    class Plain:
        def __post_init__(self):
            calls.append("dataclass")

    value = [Counted(n=1), Plain()]
    calls.clear()
    assert round_trip(value, Counted, Plain) == value
    assert not calls


def test_what_a_model_keeps_out_of_dumps_is_not_stored_and_is_made_afresh():
    class Service(pydantic.BaseModel):
        hosts: list[str]
        token: str = pydantic.Field("unset", exclude=True)
        client: Any = pydantic.Field(None, exclude=True)
        _calls: int = 0
        _first: str = ""

        def model_post_init(self, _):
            self.hosts.append("fallback")
            self._first = self.hosts[0]

        @pydantic.model_validator(mode="after")
        def connect(self):
            self.client = threading.Event()
            return self

    service = Service(hosts=["a"], token="hunter2")
    service._calls = 5
    assert b"hunter2" not in strict(Service).dumps_typed(service)[1]
    loaded = round_trip(service, Service)
    assert (loaded.hosts, loaded.token) == (["a", "fallback"], "unset")
    assert (loaded._calls, loaded._first, type(loaded.client)) == (0, "a", threading.Event)


def test_a_dataclass_gets_a_new_private_lock():
    @dataclasses.dataclass
    class Guarded:
        n: int

        def __post_init__(self):
            self.n += 1
            self._lock = threading.Lock()

    loaded = round_trip(Guarded(1), Guarded)
    assert (loaded.n, loaded._lock.locked()) == (2, False)


def test_documented_exceptions():
    assert same(round_trip([bytearray(b"a"), memoryview(b"abc")[::2]]), [b"a", b"ac"])


def test_codec_covers_any_other_class():
    codecs = [Codec(Money, lambda money: (money.cents,), lambda data: Money(*data))]
    assert round_trip({"a": [Money(3)]}, codecs=codecs) == {"a": [Money(3)]}
    stored = strict(codecs=codecs).dumps_typed(Money(3))
    assert Stock().loads_typed(stored) == (3,)
    with pytest.raises(RestoreError, match="codecs="):
        strict(Money).loads_typed(stored)


def test_a_codec_does_not_turn_a_subclass_into_its_base():
    class Euros(Money):
        pass

    with pytest.raises(EncodeError, match="Euros"):
        strict(codecs=[Codec(Money, lambda money: money.cents, Money)]).dumps_typed(Euros(1))


def test_encode_error_has_the_real_type_and_path():
    tool = ToolMessage("", tool_call_id="1", artifact={"client": threading.Lock()})
    with pytest.raises(EncodeError, match=r"_thread:lock") as caught:
        strict().dumps_typed([HumanMessage("a"), tool])
    assert caught.value.path == '[1].artifact["client"]'


class OddZone(dt.tzinfo):
    def utcoffset(self, _):
        return dt.timedelta()


@pytest.mark.parametrize(
    "value",
    [
        *(len, Pet, object(), iter([]), defaultdict(lambda: 0), {}.keys()),
        dt.datetime(2024, 1, 2, tzinfo=OddZone()),
        np.zeros(1, np.dtype("i4", metadata={"unit": "m"})),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_come_back_is_refused(value):
    with pytest.raises(EncodeError):
        strict().dumps_typed([value])


def test_a_class_that_could_not_be_found_again_is_refused():
    @dataclasses.dataclass
    class Local:
        pass

    with pytest.raises(EncodeError, match="defined in a function"):
        strict().dumps_typed(Local())
    assert round_trip(Local(), Local) == Local()


def test_an_unlisted_type_is_stored_whole_with_one_warning():
    serde = strict()
    with pytest.warns(UnlistedTypeWarning, match=r'allow=\["round_trips:Price"\]') as caught:
        stored = serde.dumps_typed([Price(cents=1)])
        serde.dumps_typed(Price(cents=2))
    assert len(caught) == 1
    assert strict(Price).loads_typed(stored)[0].cents == 100


def test_nothing_is_stale_or_shared():
    serde, kennel = strict(*CLASSES), Kennel(pets=[Pet(name="a")])
    serde.dumps_typed(kennel)
    kennel.pets[0].name, kennel.boss = "b", Pet(name="c")
    stored = serde.dumps_typed(kennel)
    for _ in range(3):
        loaded = serde.loads_typed(stored)
        assert exactly(kennel, loaded)
        loaded.pets[0].model_fields_set.clear()
        loaded.prices = {"x": Price(cents=1)}
        loaded.pets.clear()


def test_one_serializer_serves_many_threads():
    serde, failures = strict(*CLASSES), []
    values = [Kennel(pets=[Pet(name=str(n))]) for n in range(8)]
    shared, barrier = list(cases().values()), threading.Barrier(len(values))

    def work(kennel):
        barrier.wait()
        for value in [*shared, *[kennel] * 200]:
            if not exactly(value, serde.loads_typed(serde.dumps_typed(value))):
                failures.append(value)
        finished.append(kennel)

    finished = []
    threads = [threading.Thread(target=work, args=(value,)) for value in values]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (failures, len(finished)) == ([], len(values))
