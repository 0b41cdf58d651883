import dataclasses
import itertools
import json
import re
import sys

import ormsgpack
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock

from sealpoint import ConfigError, CorruptDataError, EncodeError, LimitError, Limits, RestoreError
from sealpoint.codec.objects.stamps import Stamp

from round_trips import Pet
from tests.support.graphs import ext, packed, round_trip, run_python, strict

GOOD = strict().dumps_typed({"a": [HumanMessage("hi"), (1, {2})]})[1]
BUILT_TWO = b'{"lc": 2, "type": "constructor", "id": ["builtins", "int"], "args": ["0x2", 16]}'


@dataclasses.dataclass
class Link:
    next: object


def test_every_truncation_is_refused():
    for end in range(len(GOOD)):
        with pytest.raises(CorruptDataError):
            strict().loads_typed(("msgpack", GOOD[:end]))


@given(st.binary(min_size=1))
def test_trailing_bytes_are_refused(junk):
    inner = ormsgpack.packb(["builtins", "tuple", []]) + junk
    for data in GOOD + junk, ormsgpack.packb([ormsgpack.Ext(0, inner)] * 2):
        with pytest.raises(CorruptDataError):
            strict().loads_typed(("msgpack", data))


@pytest.mark.parametrize(
    "stored",
    [
        *(
            ("msgpack", head + b"\xff" * 4)
            for head in (b"\xdd", b"\xdf", b"\xdb", b"\xc6", b"\xc9")
        ),
        *(("msgpack", data) for data in (b"\xc1", b"\xa1\xff", b"\xd6\xff\0\0\0\0", None, "text")),
        *(("json", data) for data in (b"{", b"1 2", b"\xff", b"9" * 5000)),
        ("json", b'{"lc": 2, "type": "constructor", "id": "os"}'),
        ("json", b'{"lc": %b, "type": "constructor", "id": ["os", "getcwd"]}' % BUILT_TWO),
        ("null", b"x"),
        ("yaml", b""),
        (None, b""),
    ],
    ids=lambda stored: repr(stored)[:40],
)
def test_damaged_bytes_and_unknown_tags(stored):
    with pytest.raises(CorruptDataError):
        strict().loads_typed(stored)


HUGE = 10**12


@pytest.mark.parametrize(
    "record",
    [
        ext(9, "a"),
        ext(0),
        ext(0, 1, 2, 3),
        ext(0, "builtins", "bytearray", HUGE),
        ext(1, "builtins", "bytes", [HUGE]),
        ext(0, "builtins", "set", ext(1, "builtins", "range", [0, HUGE, 1])),
        ext(0, "builtins", "tuple", "text"),
        ext(0, "builtins", "tuple", [], "more"),
        ext(1, "fractions", "Fraction", ["1e999999999"]),
        ext(1, "builtins", "int", ["9" * 100, 10]),
        ext(0, "collections", "deque", [1, 2], 1),
        ext(0, "uuid", "UUID", "0" * 31 + " "),
        ext(0, "decimal", "Decimal", [0, [1], HUGE]),
        ext(1, "re", "compile", ["a", int(re.DEBUG)]),
        ext(1, "re", "compile", ["(", 0]),
        ext(1, "pathlib", "PosixPath", [1]),
        ext(0, "zoneinfo", "ZoneInfo", "../../etc/passwd"),
        ext(0, "zoneinfo", "ZoneInfo", "a.b/c"),
        ext(3, "datetime", "datetime", "x"),
        ext(2, "types", "SimpleNamespace", {"__class__": 1}),
        ext(5, "langchain_core.messages.human", "HumanMessage", {"content": 1.5}),
        ext(0, "langchain_core.messages.human", "HumanMessage", "text"),
        ext(6, "|O", [1], "C", b"\1" * 8),
        ext(6, "O,i4", [1], "C", b"\1" * 12),
        ext(6, "<f8", [HUGE], "C", b""),
        ext(6, "|S0", [HUGE], "C", b""),
        ext(3, "numpy", "ndarray", [], "sealpoint", ["|O", [HUGE]]),
        ext(3, "pandas", "Timestamp", "now", "fromisoformat"),
        ext(8, 1, 2),
        *(
            ext(5, "langchain_core.messages.human", "HumanMessage", {"content": lazy})
            for lazy in (
                ext(1, "builtins", "range", [0, HUGE, 1]),
                ext(6, "<f8", [HUGE, 0], "C", b""),
            )
        ),
        ext(6, "<U100000000", [0], "C", b""),
    ],
    ids=lambda record: repr(ormsgpack.packb(record))[2:50],
)
def test_wrong_argument_shapes(record):
    with pytest.raises(CorruptDataError):
        strict().loads_typed(packed([record]))


def test_a_long_range_is_not_expanded_by_validation():
    class Numbers(pydantic.BaseModel):
        items: list[int]

    def load(length):
        items = ext(1, "builtins", "range", [0, length, 1])
        return strict(Numbers).loads_typed(packed(ext(5, __name__, "Numbers", {"items": items})))

    assert load(3) == Numbers(items=[0, 1, 2])
    with pytest.raises(CorruptDataError):
        load(1000)


def test_an_unknown_zone_imports_nothing():
    before = set(sys.modules)
    with pytest.raises(RestoreError, match="tzdata"):
        strict().loads_typed(packed(ext(0, "zoneinfo", "ZoneInfo", "Antarctica/Nowhere")))
    assert not [name for name in set(sys.modules) - before if "tzdata" in name]


def test_stored_fields_cannot_hide_methods():
    serde = strict(Pet, Link)
    serde.loads_typed(serde.dumps_typed(Pet(name="a")))
    stamps = {cls: Stamp(serde.registry.kind_of(cls).digests).pack() for cls in (Pet, Link)}
    for record in (
        ext(5, "round_trips", "Pet", {"name": "a", "model_dump": 1}, stamps[Pet]),
        ext(2, __name__, "Link", {"next": 1}, stamps[Link], {"attributes": {"__eq__": 1}}),
    ):
        with pytest.raises(CorruptDataError):
            serde.loads_typed(packed(record))


def test_keys_that_share_a_hash_are_refused():
    modulus = sys.hash_info.modulus
    numbers = [ext(1, "builtins", "int", [hex(modulus * n), 16]) for n in range(2000)]
    with pytest.raises(LimitError, match="hash"):
        strict().loads_typed(packed(ext(0, "builtins", "set", numbers)))
    keys = [ormsgpack.packb(key) + b"\x01" for key in itertools.product((-1, -2), repeat=11)]
    with pytest.raises(LimitError, match="hash"):
        strict().loads_typed(("msgpack", b"\xdf" + len(keys).to_bytes(4) + b"".join(keys)))


def test_a_large_map_of_ordinary_tuple_keys_loads():
    grid = {(x, (y, 0.5, "a", b"b", 2**40)): {"n": [x]} for x in range(50) for y in range(50)}
    assert strict().loads_typed(Stock().dumps_typed(grid)) == grid


def test_stored_type_arguments_cannot_pick_a_type_that_imports():
    stamp = Stamp(b"", arguments=[["pydantic.networks", "NameEmail"]]).pack()
    with pytest.raises(RestoreError, match="type arguments"):
        strict().loads_typed(packed(ext(5, "pydantic.root_model", "RootModel", 1, stamp)))


def test_nesting_ends_in_an_error_on_a_small_stack_under_a_memory_cap():
    program = """
        import resource, threading, sealpoint
        from tests.codec.test_bad_bytes import Link
        serde = sealpoint.JsonPlusSerializer(allowed_msgpack_modules=[Link])

        def nested(records, arrays, core=b"\\x01"):
            heads = b""
            for _ in range(records):
                body = b"\\x93\\xa8builtins\\xa5tuple" + b"\\x91" * arrays + heads
                heads = b"\\xc9" + (len(body) + len(core)).to_bytes(4) + b"\\x00" + body
            return "msgpack", heads + core

        def linked(records, lists):
            value = None
            for _ in range(records):
                for _ in range(lists):
                    value = [value]
                value = Link(value)
            return value

        def attempt(call, argument):
            try:
                call(argument)
            except sealpoint.SealpointError as error:
                print(type(error).__name__)

        def work():
            attempt(serde.loads_typed, nested(15, 1000))
            attempt(serde.loads_typed, nested(5000, 1))
            attempt(serde.loads_typed, nested(1, 100_000))
            attempt(serde.loads_typed, nested(300, 1, b"\\xc6\\x00\\x80\\x00\\x00" + bytes(2**23)))
            attempt(serde.loads_typed, ("json", b"[" * 100_000))
            for shape in (100, 200), (5000, 0), (1, 300):
                attempt(serde.dumps_typed, linked(*shape))

        with open("/proc/self/statm") as file:
            cap = int(file.read().split()[0]) * resource.getpagesize() + 2**29
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        threading.stack_size(2**20)
        threading.Thread(target=work).start()
    """
    if sys.platform != "linux":
        pytest.skip("the memory cap is read from /proc")
    assert run_python(program).split() == ["LimitError"] * 8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_json_depth_is_measured_outside_its_strings(encoding):
    wide = [["\\", '"', "\u2200", "[{" * 2000]] * 3
    assert strict().loads_typed(("json", json.dumps(wide).encode(encoding))) == wide
    closers = json.dumps(["\\", '"', "\u2200", "]" * 5000], ensure_ascii=False)
    deep = f"[{closers}, {'[' * 1000}{']' * 1001}"
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)  # So that it is not Python that stops.
    try:
        with pytest.raises(LimitError):
            strict().loads_typed(("json", deep.encode(encoding)))
    finally:
        sys.setrecursionlimit(limit)


def test_the_copies_that_nested_records_need_are_bounded():
    value = bytes(100_000)
    for _ in range(50):
        value = (value,)
    stored = strict().dumps_typed(value)
    assert strict().loads_typed(stored) == value
    with pytest.raises(LimitError, match="memory that these nested records need"):
        strict(limits=Limits(max_bytes=200_000)).loads_typed(stored)


def test_json_is_held_to_max_depth():
    limited = strict(limits=Limits(max_depth=3))
    assert limited.loads_typed(("json", b"[[[1]]]")) == [[[1]]]
    with pytest.raises(LimitError, match="max_depth"):
        limited.loads_typed(("json", b"[[[[1]]]]"))


def test_a_long_chain_within_the_limits_comes_back():
    chain = None
    for _ in range(350):
        chain = Link(chain)
    loaded, length = round_trip(chain, Link), 0
    while loaded:
        loaded, length = loaded.next, length + 1
    assert length == 350


def test_circular_values_are_refused():
    items, link = [], Link(None)
    items.append({"again": items})
    link.next = (link,)
    for value, path in (items, '[0]["again"]'), (link, "next[0]"):
        with pytest.raises(EncodeError, match="contains itself") as caught:
            strict(Link).dumps_typed(value)
        assert caught.value.path == path


@pytest.mark.parametrize(
    ("limit", "within", "beyond"),
    [
        ({"max_bytes": 100}, "x" * 90, "x" * 100),
        ({"max_bytes": 100}, b"x" * 100, b"x" * 101),
        ({"max_depth": 3}, [[[1]]], [[[[1]]]]),
        ({"max_depth": 4}, [([1],)], [([[1]],)]),
        ({"max_record_depth": 2}, ((1,),), (((1,),),)),
        ({"max_pattern_length": 3}, re.compile("abc"), re.compile("abcd")),
    ],
)
def test_each_limit_holds_for_reading_and_for_writing(limit, within, beyond):
    limited = strict(limits=Limits(**limit))
    assert limited.loads_typed(limited.dumps_typed(within)) == within
    (name,) = limit
    with pytest.raises(LimitError, match=name):
        limited.dumps_typed(beyond)
    with pytest.raises(LimitError, match=name):
        limited.loads_typed(strict().dumps_typed(beyond))


@pytest.mark.parametrize("figure", [0, -1, 1.5, "10", None])
def test_limits_are_checked(figure):
    with pytest.raises(ConfigError, match="max_bytes"):
        Limits(max_bytes=figure)


def test_keyboard_interrupt_is_not_swallowed():
    interrupts = []

    class Interrupting(Pet):
        def __getattribute__(self, name):
            if name == "__dict__" and interrupts:
                raise interrupts.pop()
            return super().__getattribute__(name)

    serde, value = strict(Interrupting), Interrupting(name="a")
    serde.dumps_typed(value)
    interrupts.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        serde.dumps_typed([value])
