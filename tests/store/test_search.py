"""Filters, paging, tokens and semantic search give what a store without a seal gives."""

import asyncio
import gc
import threading
from decimal import Decimal

import pytest
from langgraph.store.base import BaseStore, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from sealpoint import ConfigError, SealedStore
from sealpoint.backends.known_items import item_backend_of
from sealpoint.wrappers.store import semantic

from tests.store.backends import SQL, WITH_VECTORS, Sqlite, Words, names, on

NOTES = ("users", "ann")
KINDS = [
    "fact",
    "rule",
    None,
    1,
    1.0,
    True,
    "1",
    Decimal(1),
    ["fact"],
    {"of": "fact"},
    -0.0,
    10**30,
]
VALUES = {
    f"k{n:02}": {"kind": KINDS[n % len(KINDS)], "n": n, "user id": n % 2, "meta": {"tag": n % 3}}
    for n in range(36)
} | {"bare": {"n": -1}}
FILTERS = [
    None,
    *({"kind": kind} for kind in [*KINDS, 0, False, "absent", 10**30 + 1]),
    {"kind": {"$eq": "rule"}},
    {"kind": {"$ne": "rule"}},
    {"kind": {"$eq": 1, "$ne": True}},
    {"kind": 1, "user id": 1},
    {"kind": "fact", "n": {"$gt": 9, "$lte": 24}},
    {"n": {"$gte": "30"}},
    {"n": {"$lt": 10}},
    {"meta": {"tag": {"$ne": 2}}, "user id": 0},
    {"nowhere": None},
]


def fill(store, values=VALUES, namespace=NOTES):
    store.batch([PutOp(namespace, key, value) for key, value in values.items()])
    return store


def count_rows(monkeypatch, plain):
    """Returns a list that gets the size of each answer to a search."""
    sizes, kind = [], type(plain)
    name = "abatch" if hasattr(plain, "_loop") else "batch"
    original = getattr(kind, name)

    def counted(results):
        sizes.extend(len(result) for result in results if isinstance(result, list))
        return results

    async def abatch(self, ops):
        return counted(await original(self, ops))

    wrapper = abatch if name == "abatch" else lambda self, ops: counted(original(self, ops))
    monkeypatch.setattr(kind, name, wrapper)
    if kind is InMemoryStore:
        monkeypatch.setattr(kind, "abatch", lambda self, ops: asyncio.to_thread(self.batch, ops))
    return sizes


@pytest.mark.parametrize("searchable", [(), ("kind", "user id")])
def test_filters_and_pages_match_the_memory_store(backend, keys, searchable):
    stock, store = fill(InMemoryStore()), backend.sealed(keys, searchable=searchable)
    for key, value in VALUES.items():  # One by one: Postgres pages rows of one instant unevenly.
        store.put(NOTES, key, value)
    fill(store, namespace=("users", "anna"))
    for wanted in FILTERS:
        expected = names(stock.search(NOTES, filter=wanted, limit=99))
        pages = [store.search(NOTES, filter=wanted, limit=8, offset=n) for n in range(0, 48, 8)]
        assert names(item for page in pages for item in page) == expected, wanted
    assert len(store.search(NOTES, limit=0)) == len(backend.plain.search(NOTES, limit=0))


def test_what_the_memory_store_cannot_order_is_compared_as_it_is(keys):
    values = {"old": {"on": "2020-01-01"}, "new": {"on": "2030-01-01"}, "none": {}}
    store = fill(SealedStore(InMemoryStore(), keys), values)
    assert names(store.search(NOTES, filter={"on": {"$gt": "2025"}})) == ["new"]
    with pytest.raises(ValueError, match=r"\$in"):
        store.search(NOTES, filter={"on": {"$in": [1]}})
    with pytest.raises(ValueError, match="negative"):
        store.search(NOTES, offset=-1)


def test_a_dotted_filter_means_what_it_means_without_a_seal(backend, keys):
    values = {"a": {"meta": {"tag": "x"}}, "b": {"meta": {"tag": "y"}}}
    fill(backend.plain, values, ("plain",))
    expected = names(backend.plain.search(("plain",), filter={"meta.tag": "x"}))
    store = fill(backend.sealed(keys), values)
    assert names(store.search(NOTES, filter={"meta.tag": "x"})) == expected


class Unlisted:
    """A provider with nothing but the protocol's two methods."""

    def __init__(self, keyring):
        self.keyring = keyring

    def writing_key(self, tenant=None):
        return self.keyring.writing

    def key(self, key_id):
        return self.keyring.key(key_id)


def test_a_searchable_field_reads_only_its_matches_through_a_rotation(backend, keys, monkeypatch):
    provider = Unlisted(keys)
    store = backend.sealed(provider, searchable=["user"])
    sizes, expected = count_rows(monkeypatch, backend.plain), []
    for turn in range(3):
        fill(store, {f"{turn}-{n}": {"user": n} for n in range(150)})
        expected.append(f"{turn}-7")
        assert names(store.search(NOTES, filter={"user": 7})) == expected
        sizes.clear()
        assert names(store.search(NOTES, filter={"user": 7})) == expected
        assert sum(sizes) == len(expected)
        provider.keyring = provider.keyring.add().promote()


def test_no_item_is_missed_for_its_key_or_its_lack_of_a_token(backend, keys):
    """As in a fleet whose workers differ, with more ways of indexing than a search remembers."""
    rings = [keys]
    while len(rings) < 3:
        rings.append(rings[-1].add().promote())
    reader, expected = backend.sealed(rings[-1], searchable=["kind"]), []
    for ring in rings:
        for fields in ["kind"], [], ["other"], ["other", "kind"]:
            expected.append(name := f"{len(expected):02}")
            values = {name: {"kind": "x"}, f"not-{name}": {"kind": "y"}}
            fill(backend.sealed(ring, searchable=fields), values)
            assert names(reader.search(NOTES, filter={"kind": "x"}, limit=99)) == expected
            assert len(reader.search(NOTES, filter={"kind": "x"}, limit=3)) == len(expected[:3])
    backend.plant(NOTES, "plain", {"kind": "x"})
    lenient = backend.sealed(rings[-1], searchable=["kind"], accept_unsealed=True)
    for _ in range(2):
        assert names(lenient.search(NOTES, filter={"kind": "x"}, limit=99)) == [*expected, "plain"]


@on("postgres", "memory", "mongodb")
def test_pages_keep_their_order_when_items_are_under_two_keys(backend, keys):
    newer = keys.add().promote()
    writers = [backend.sealed(ring, searchable=["kind"]) for ring in (keys, newer)]
    for n in range(12):
        writers[n % 3 == 0].put(NOTES, str(n), {"kind": n % 2})
    in_order = [item.key for item in backend.plain.search(NOTES, limit=99) if int(item.key) % 2]
    pages = [writers[1].search(NOTES, filter={"kind": 1}, limit=2, offset=n) for n in (0, 2, 4)]
    assert [item.key for page in pages for item in page] == in_order


@on("sqlite")
@pytest.mark.parametrize("workers", ["one", "a new one for each page"])
def test_pages_miss_no_item_of_one_time_under_two_keys(backend, keys, workers):
    newer = keys.add().promote()
    writers = [backend.sealed(ring, searchable=["kind"]) for ring in (keys, newer)]
    for n in range(12):
        writers[n % 3 != 2].put(NOTES, f"{n:02}", {"kind": "x"})
    execute = item_backend_of(writers[0].store).rows(writers[0].store).execute
    execute([("UPDATE store SET updated_at = '2026-01-01 00:00:00' RETURNING 1", ())])
    found, store = [], writers[1]
    for offset in range(0, 12, 2):
        found += store.search(NOTES, filter={"kind": "x"}, limit=2, offset=offset)
        store = store if workers == "one" else backend.sealed(newer, searchable=["kind"])
    assert names(found) == [f"{n:02}" for n in range(12)]


def test_tokens_tell_nothing_across_fields(keys):
    SealedStore(plain := InMemoryStore(), keys, searchable=["a", "b"]).put(NOTES, "k", {})
    stored = plain.get(NOTES, "k").value
    assert stored["sealpoint_by_a"] != stored["sealpoint_by_b"]


TEXTS = ["red apples grow", "green pears fall slowly", "red cars race", "apples and pears", "cold"]
DOCUMENTS = {
    f"d{n}": {
        "text": text,
        "kind": n % 2,
        "parts": [
            {"body": f"{word} {n}{i}", "note": f"n{n}{i}"} for i, word in enumerate(text.split())
        ],
        "about": {"title": f"{text.split()[-1]} t{n}", "lead": f"lead {n}"},
    }
    for n, text in enumerate(TEXTS)
}
PATHS = [
    (),
    ("text",),
    ("parts[*].body", "parts[*].note", "about.title"),
    ("parts[-1].body", "{text,about.title}", "missing"),
    ("about.*", "$"),
    ("about", "about.title"),
]


def ranking(store, namespace, **options):
    found = store.search(namespace, query="red apples", **{"limit": 50, **options})
    return [(item.key, item.value, round(item.score, 4)) for item in found]


@on(*WITH_VECTORS)
@pytest.mark.parametrize("paths", PATHS, ids=",".join)
def test_semantic_search_ranks_as_it_does_without_a_seal(backend, keys, paths):
    backend.open(index=(words := Words()).index(*paths))
    store = fill(backend.sealed(keys, searchable=["kind"]), DOCUMENTS)
    assert not any(word in backend.dump() for word in ("apples", "pears", "slowly"))
    embedded, words.seen = words.seen, []
    fill(backend.plain, DOCUMENTS, ("plain",))
    assert sorted(embedded) == sorted(words.seen)
    expected = ranking(backend.plain, ("plain",))
    assert len(expected) == len(DOCUMENTS) and ranking(store, NOTES) == expected
    for wanted in {"kind": 1}, {"kind": 1}, {"kind": {"$ne": 0}}:
        assert ranking(store, NOTES, filter=wanted) == [r for r in expected if r[1]["kind"]]
    assert ranking(store, NOTES, filter={"text": "cold"}, limit=1)[0][0] == "d4"


@on(*WITH_VECTORS)
def test_a_put_chooses_what_is_embedded(backend, keys):
    backend.open(index=(words := Words()).index("text"))
    store = backend.sealed(keys)
    store.put(NOTES, "a", {"text": "never", "other": "chosen"}, index=["other"])
    store.put(NOTES, "b", {"text": "never"}, index=False)
    store.put(NOTES, "c", {"text": "all", "of": "it"}, index=["*"])
    assert words.seen == ["chosen", "all", "it"]


@on(*WITH_VECTORS)
def test_a_sealed_put_replaces_the_vector_from_before_sealing(backend, keys):
    backend.open(index=Words().index("text"))
    backend.plain.put(NOTES, "a", {"text": "red apples"})
    store = backend.sealed(keys)
    store.put(NOTES, "a", {"text": "cold"})
    assert ranking(store, NOTES)[0][2] < 0.1


@on("sqlite", "pgvector")
def test_a_query_is_embedded_once_for_all_the_filters_of_a_search(backend, keys):
    backend.open(index=(words := Words()).index("text"))
    store = fill(backend.sealed(keys, searchable=["kind"]), DOCUMENTS)
    ranking(store, NOTES, filter={"kind": 1})
    words.seen.clear()
    ranking(store, NOTES, filter={"kind": 1})
    assert words.seen == ["red apples"]


class Forwarding(BaseStore):
    """An application's wrapper, which works on a thread."""

    def __init__(self, inner):
        self.inner, self.asked = inner, []
        self.entered, self.may_go_on = threading.Event(), threading.Event()
        self.may_go_on.set()

    def batch(self, ops):
        self.entered.set()
        assert self.may_go_on.wait(60)
        self.asked += ops
        return self.inner.batch(ops)

    async def abatch(self, ops):
        return await asyncio.to_thread(self.batch, ops)


def test_a_wrapped_store_keeps_its_tokens_and_vectors(keys):
    wrapper = Forwarding(InMemoryStore(index=Words().index("text")))
    store = fill(SealedStore(wrapper, keys, searchable=["kind"]), DOCUMENTS)
    wrapper.asked.clear()
    assert [ranking(store, NOTES, filter={"kind": 0})[0][0] for _ in range(2)] == ["d0", "d0"]
    assert any(isinstance(op, SearchOp) and op.filter for op in wrapper.asked)


def test_a_cancelled_put_embeds_the_real_text_and_then_forgets_it(keys):
    wrapper = Forwarding(InMemoryStore(index=(words := Words()).index("text")))
    store = SealedStore(wrapper, keys)
    wrapper.may_go_on.clear()

    async def cancel():
        put = asyncio.create_task(store.aput(NOTES, "a", {"text": "fleeting"}))
        await asyncio.to_thread(wrapper.entered.wait)
        put.cancel()
        await asyncio.wait([put])
        wrapper.may_go_on.set()

    asyncio.run(cancel())
    gc.collect()
    assert words.seen == ["fleeting"] and "fleeting" not in semantic._texts.values()


def test_a_query_is_ignored_without_an_index_and_refused_where_that_is_unknown(keys):
    plain = InMemoryStore()
    assert len(fill(SealedStore(plain, keys), DOCUMENTS).search(NOTES, query="cold")) == 5

    class Remote(BaseStore):
        batch, abatch = staticmethod(plain.batch), staticmethod(plain.abatch)

    store = SealedStore(Remote(), keys, searchable=["kind"])
    assert names(store.search(NOTES, filter={"kind": 1})) == ["d1", "d3"]
    with pytest.raises(ConfigError, match="cannot answer a query"):
        store.search(NOTES, query="cold")


def test_an_index_that_cannot_be_covered_is_refused(keys):
    wrapper = Forwarding(InMemoryStore())
    wrapper.embedder = Words()
    with pytest.raises(ConfigError, match="without an index"):
        SealedStore(wrapper, keys)


@on(*SQL)
def test_setup_makes_an_index_for_each_searchable_field(backend, keys):
    store = SealedStore(backend.plain, keys, searchable=["kind", 'odd "name" %s'])
    for _ in range(2):
        backend.loop.call(store.setup) if backend.loop else store.setup()
    if isinstance(backend, Sqlite):
        made = backend.sql("SELECT name FROM sqlite_schema WHERE type = 'index'")
    else:
        made = backend.sql("SELECT indexname FROM pg_indexes WHERE schemaname = current_schema")
    assert len([name for (name,) in made if name.startswith("sealpoint")]) == 3
    fill(store, {"a": {'odd "name" %s': 1}, "b": {}})
    for _ in range(2):
        assert names(store.search(NOTES, filter={'odd "name" %s': 1})) == ["a"]
