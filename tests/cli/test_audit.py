"""scan, allowlist, show and verify."""

import json
import os
import pickle
import pty
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import jsonschema
import psycopg
import pytest
from langgraph.cache.sqlite import SqliteCache

import sealpoint as library
from sealpoint.admin.reports import Finding
from sealpoint.cli.formats import as_sarif

import refund_app
from round_trips import Crate, Home, Pet
from tests.support.cli import EVERY, plant, sealpoint, start, succeeds
from tests.support.graphs import DATA, Canary, ext, packed, pausing, python_command, run_python
from tests.support.shop import pause, shop
from tests.support.stores import thread

GRAPH = ("--graph", "refund_app:graph")
HOSTILE = "\x1b]0;title\x07\x9b2J\u202e[bold red]x[/]\r\n[link](https://example.com)"


@pytest.fixture
def desk(store):
    refund_app.ask(refund_app.build(store.saver()), "honest")
    return store


def scanned(*arguments):
    result = sealpoint("scan", *arguments, "--format", "json")
    report = json.loads(result.out)
    assert result.status == (0 if report["clean"] else 1)
    return report, {use["type"]: use for use in report["types"]}


@EVERY
def test_types_are_safe_allowed_or_blocked(desk, tmp_path):
    report, types = scanned(desk.location, *GRAPH)
    assert report["clean"]
    assert (types["uuid:UUID"]["status"], types["refund_app:Refund"]["status"]) == (
        "safe",
        "allowed",
    )
    assert (types["refund_app:Refund"]["count"], types["uuid:UUID"]["threads"]) == (2, ["honest"])
    (tmp_path / "allow").write_bytes("refund_app:Refund\r\n".encode("utf-16"))
    _, types = scanned(desk.location, "--allow-file", tmp_path / "allow")
    blocked = {name for name, use in types.items() if use["status"] == "blocked"}
    assert blocked == {"refund_app:Customer", "refund_app:Reason"}


@EVERY
def test_finds_what_was_planted_and_builds_nothing(desk, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Thing: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    deep = ext(7, [ext(0, "builtins", "set", [ext(2, Canary.__module__, "Canary", {})])])
    envelope = {"lc": 2, "type": "constructor", "id": ["planted", "Thing"]}
    plant(
        desk,
        ("msgpack", b"\x92" + packed(ext(1, "os", "getcwd", []))[1]),
        packed({"a": deep}),
        ("json", json.dumps([envelope]).encode()),
        ("pickle", pickle.dumps(1)),
        packed(ext(3, "datetime", "datetime", "x", "strptime")),
        packed(ext(0, "builtins", "bytearray", 10**9)),
        ("msgpack+aes", b"opaque"),
    )
    before = desk.snapshot()
    report, types = scanned(desk.location, *GRAPH)
    assert {
        name: use["suspicious"] for name, use in types.items() if use["status"] == "blocked"
    } == {
        "os:getcwd": True,
        "planted:Thing": False,
        "tests.support.graphs:Canary": False,
    }
    assert report["finding_counts"] == {"damaged": 2, "pickle": 1, "method-call": 1, "unopened": 1}
    assert {finding["thread_id"] for finding in report["findings"]} == {"planted"}
    assert (Canary.built, "planted" in sys.modules, desk.snapshot()) == ([], False, before)

    sarif = json.loads(sealpoint("scan", desk.location, *GRAPH, "--format", "sarif").out)
    jsonschema.validate(sarif, json.loads((DATA / "sarif-2.1.0.schema.json").read_text()))
    results, rules = sarif["runs"][0]["results"], sarif["runs"][0]["tool"]["driver"]["rules"]
    assert (
        len({result["partialFingerprints"]["primaryLocationLineHash"] for result in results}) == 8
    )
    assert all(r["locations"][0]["physicalLocation"]["region"]["startLine"] for r in results)
    assert all(rule["help"]["text"] and rule["fullDescription"]["text"] for rule in rules)


def test_sarif_keeps_to_what_code_scanning_takes_and_errors_come_first(tmp_path, monkeypatch):
    report = library.ScanReport()
    for kind in "unopened", "damaged", "tampered":
        for n in range(9000):
            report.add_finding(Finding(kind, "detail", "writes", str(n), "", None, None))
    monkeypatch.chdir(tmp_path)
    (run,) = json.loads(as_sarif(report, str(tmp_path / "my store.db")))["runs"]
    levels = [result["level"] for result in run["results"]]
    assert (len(levels), levels.count("error")) == (25_000, 18_000)
    assert run["properties"]["resultsLeftOut"] == 2000
    location = run["results"][0]["locations"][0]["physicalLocation"]
    assert location["artifactLocation"]["uri"] == "my%20store.db"


def test_scan_says_that_it_did_not_read_a_node_cache(desk):
    assert "node cache" not in sealpoint("scan", desk.location, *GRAPH).err
    SqliteCache(path=desk.location)
    for form in "text", "json":
        status, _, err = sealpoint("scan", desk.location, *GRAPH, "--format", form)
        assert (status, "node cache" in err) == (0, True)


def test_names_in_our_own_records_are_listed(store):
    graph = library.protect(pausing(store.saver()), allow=[Home, Crate])
    graph.invoke(
        {"value": Home(pet=Pet(name="a")), "other": Crate[Pet | None](item=None)}, thread()
    )
    assert library.scan(store.location, graph=graph).clean
    report = library.scan(store.location, allow=[Home, "round_trips:Crate"])
    assert [use.name for use in report.blocked] == [("round_trips", "Pet")]


@EVERY
def test_sealed_rows_are_opened_or_reported(store, keys, key_file, monkeypatch):
    pause(library.protect(shop(store.saver()), keys=keys), "a")
    report, _ = scanned(store.location)
    assert report["finding_counts"] == {"unopened": report["rows"]}
    monkeypatch.setenv("SEALPOINT_KEYS", key_file.read_text())
    monkeypatch.setenv("SEALPOINT_STORE", store.location)
    assert scanned()[0]["clean"]
    assert f"key {keys.writing.id}: {report['rows']} records" in succeeds("verify")
    plant(store, packed(1))
    assert scanned()[0]["finding_counts"] == {"unsealed": 1}
    result = sealpoint("verify")
    assert (result.status, "unsealed: thread 'planted'" in result.out) == (1, True)


def test_a_store_in_mid_migration_is_reported_by_thread_or_accepted(store, keys, key_file):
    for thread_id in "abcdefgh":
        pausing(store.saver()).invoke({"value": 1}, thread(thread_id))
    library.protect(pausing(store.saver()), keys=keys).invoke({"value": 1}, thread("sealed"))
    scan = "scan", store.location, "--keys", key_file
    status, out, err = sealpoint(*scan)
    assert (status, out.count("unsealed: thread"), "--accept-unsealed" in err) == (1, 8, True)
    assert succeeds(*scan, "--accept-unsealed").endswith("clean.\n")
    plant(store, packed(ext(2, "__main__", "Draft", {})))
    status, out, err = sealpoint(*scan, "--accept-unsealed")
    assert (status, "__main__:Draft" in out, "script" in err) == (1, True, True)


@pytest.mark.stores("sqlite", "mongodb")
def test_any_field_of_a_row_may_be_of_the_wrong_type(desk, key_file):
    undamaged = desk.snapshot()
    junks = (b"\xff", 1.5) if hasattr(desk, "path") else (None, {"$ne": ["x"]})
    for table, rows in undamaged.items():
        for column in rows[0]:
            for junk in junks:
                desk.restore(undamaged | {table: [*rows[:-1], rows[-1] | {column: junk}]})
                for command in ("scan",), ("verify",), ("seal", "--dry-run", "--force"):
                    result = sealpoint(*command, desk.location, "--keys", key_file)
                    assert result.status in (0, 1), (column, junk, result)
                shown = sealpoint("show", desk.location, "--thread", "honest")
                assert shown.status in (0, 1), (column, junk, shown)


def test_scan_leaves_the_file_as_it_was(tmp_path):
    path = shutil.copy(DATA / "stores/checkpoint-2.0.9.sqlite", tmp_path)
    succeeds("scan", path, *GRAPH)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [
        (DATA / "stores/checkpoint-2.0.9.sqlite").read_bytes()
    ]


@pytest.mark.parametrize("command", ["scan", "verify", "seal", "rotate", "unseal", "show"])
def test_errors_are_one_line_without_a_password(
    command, store, keys, key_file, tmp_path, deaf_address
):
    pause(library.protect(shop(store.saver()), keys=keys.generate()), "a")
    (tmp_path / "text").write_text("not a database, but long enough to have a header" * 3)
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE users (name)")
    for location, cause in {
        tmp_path / "missing.db": "no file",
        tmp_path / "text": "not a database",
        tmp_path / "other.db": "checkpoint tables",
        f"postgresql://me:hunter2@/db?host={tmp_path}": "Cannot connect",
        f"postgresql://me:hunter2%zz@/db?host={tmp_path}": "malformed",
        f"host={tmp_path} password=hunter2": "Cannot connect",
        f"postgresql://me:x@hunter2@/db?host={tmp_path}": "%40",
        f"postgresql://:hunter2/x@/db?host={tmp_path}": "%40",
        f"mongodb://me:hunter2@x@{deaf_address}/db": "%40",
        f"mongodb://{deaf_address}/hunter2@/db": "%40",
        "sqlite://me:hunter2@/db": "names a host",
        "mysql://me:hunter2@/db": "a SQLite file, a Postgres URL or a MongoDB URL",
        store.location: "open nothing",
    }.items():
        extra = ["--thread", "a"] if command == "show" else []
        status, out, err = sealpoint(command, location, "--keys", key_file, *extra)
        assert (status, out, err.count("\n"), cause in err) == (2, "", 1, True), err
        assert "hunter2" not in err
    assert not (tmp_path / "missing.db").exists()


@pytest.mark.stores("postgres")
def test_large_metadata_is_fetched_in_small_batches(store, monkeypatch):
    graph = pausing(store.saver())
    for name in range(10):
        graph.invoke({"value": 1}, thread(str(name), note="x" * 2**20))
    fetch, sizes = psycopg.ServerCursor.fetchmany, []

    def watched(cursor, size):
        batch = fetch(cursor, size)
        if batch and any(type(field) is bytes and len(field) > 2**20 for field in batch[0]):
            sizes.append(size)
        return batch

    monkeypatch.setattr(psycopg.ServerCursor, "fetchmany", watched)
    assert library.scan(store.location).clean
    assert sizes == [16, 7]


def test_a_postgres_database_without_the_tables(postgres_url):
    status, _, err = sealpoint("scan", postgres_url)
    assert (status, "checkpoint tables" in err) == (2, True)


def test_a_usage_error_hides_the_password(key_file):
    process = start("-m", "sealpoint", "keys", "list", key_file, "postgresql://me:hunter2@/db")
    _, err = process.communicate()
    assert (process.returncode, "hunter2" in err, "postgresql://" in err) == (2, False, True)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@/db",
        "mongodb+srv://me:a b/hunter2@/db",
        f"postgresql://me:hunter2{'x' * 800}@/db",
        "dbname=db password = 'a hunter2'",
        "mongodb:///db?tlsCertificateKeyFilePassword=hunter2",
    ],
    ids=["plain", "unescaped", "long", "keywords", "option"],
)
def test_a_url_in_the_wrong_place_hides_the_password(desk, url):
    options = ("--allow-file", "--keys", "--graph", "--format", "--limit", "--thread", "--where")
    for arguments in (url,), *(("scan", desk.location, option, url) for option in options):
        status, out, err = sealpoint(*arguments)
        assert (status, "hunter2" in out + err) == (2, False), err


def test_stored_text_stays_text(store, key_file):
    pausing(store.saver()).invoke({"value": {HOSTILE: HOSTILE}}, thread(HOSTILE))
    plant(store, packed(ext(3, HOSTILE, HOSTILE, HOSTILE, HOSTILE)), thread_id=HOSTILE)
    for arguments in (
        *(("scan", "--format", form) for form in ("text", "json", "sarif")),
        *(
            ("show", "--thread", HOSTILE),
            ("show", "--thread", HOSTILE + "x"),
            ("verify",),
            ("seal",),
        ),
    ):
        _, out, err = sealpoint(*arguments, store.location, "--keys", key_file)
        assert "bold red" in out + err
        assert (out + err).replace("\n", "").isprintable()


@EVERY
def test_show(desk, key_file):
    out = succeeds("show", desk.location, "--thread", "honest", *GRAPH)
    assert "refund: refund_app:Refund\n" in out
    assert "city: 'Kraków'" in out
    first = out.splitlines()[1].split()[0]
    assert "Kraków" not in succeeds(
        "show", desk.location, "--thread", "honest", "--checkpoint", first
    )
    pausing(desk.saver()).invoke({"value": [Canary("hi")]}, thread())
    Canary.built.clear()
    succeeds("seal", desk.location, "--keys", key_file)
    status, out, _ = sealpoint("show", desk.location, "--thread", "t", *GRAPH, "--keys", key_file)
    assert (status, "graphs:Canary [BLOCKED]" in out, Canary.built) == (1, True, [])
    assert sealpoint("show", desk.location, "--thread", "t").status == 2


def test_allowlist_prints_explains_and_checks(tmp_path):
    listed = succeeds("allowlist", "refund_app:graph")
    (path := tmp_path / "allow.txt").write_text(listed)
    assert library.read_allowlist(path) == library.allowlist(refund_app.graph)
    assert succeeds("allowlist", f"{DATA / 'refund_app.py'}:build", "--check", path) == ""
    assert succeeds("allowlist", "refund_app:graph.builder") == listed
    path.write_text(listed.replace("refund_app:Reason", "app:Gone"))
    drift = sealpoint("allowlist", "refund_app:graph", "--check", path)
    assert (drift.status, drift.out) == (1, "- app:Gone\n+ refund_app:Reason\n")
    assert "refund_app:Address  # Customer.address" in succeeds(
        "allowlist", "refund_app:graph", "--why"
    )


def test_a_graph_file_in_a_package_keeps_its_module_name(tmp_path):
    (package := tmp_path / "src" / "desk").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "agent.py").write_text(
        "import dataclasses, typing\nfrom langgraph.graph import StateGraph\nprint('noise')\n"
        "@dataclasses.dataclass\nclass State:\n    extra: typing.Any\nbuilder = StateGraph(State)\n"
    )
    process = start(
        "-m", "sealpoint", "allowlist", "./src/desk/agent.py:builder", "--why", cwd=tmp_path
    )
    out, err = process.communicate()
    assert out.startswith("desk.agent:State  # the state schema\n"), err
    assert out.endswith("# cannot see through Any: State.extra\n")


@pytest.mark.quick(encoding="ascii")
@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_saved_allowlist_reads_back_whatever_the_locale(encoding, tmp_path):
    (tmp_path / "hiring.py").write_text(
        "import dataclasses\nfrom langgraph.graph import StateGraph\n"
        "@dataclasses.dataclass\nclass Résumé:\n    name: str\nbuilder = StateGraph(Résumé)\n",
        encoding="utf-8",
    )
    command, options = python_command(
        "-m", "sealpoint", "allowlist", "hiring:builder", PYTHONIOENCODING=encoding
    )
    with (path := tmp_path / "allow.txt").open("wb") as file:
        subprocess.run(command, stdout=file, cwd=tmp_path, check=True, **options)
    assert ("hiring", "Résumé") in library.read_allowlist(path)


@pytest.mark.parametrize(
    "spec",
    ["refund_app", "refund_app:nope", "no_such_app:graph", "no/file.py:graph", "refund_app:NOTE"],
)
def test_a_graph_that_cannot_be_had(spec):
    status, out, err = sealpoint("allowlist", spec)
    assert (status, out, err.count("\n")) == (2, "", 1)


FACTORIES = """
import contextlib, refund_app, sealpoint
from langgraph.checkpoint.memory import InMemorySaver
async def awaited(config): return refund_app.graph
@contextlib.contextmanager
def entered(): yield refund_app.graph
@contextlib.asynccontextmanager
async def entered_async(): yield refund_app.graph
def yielded(): yield refund_app.graph
async def yielded_async(config): yield refund_app.graph
def node(state): return state["hunter2"]
def protected():
    return sealpoint.protect(refund_app.build(InMemorySaver()), allow=["round_trips:Pet"])
"""


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    def write(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        names.append(name)

    names = []
    monkeypatch.chdir(tmp_path)
    yield write
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "factory", ["awaited", "entered", "entered_async", "yielded", "yielded_async"]
)
def test_a_graph_may_come_from_any_kind_of_factory(factory, write_module):
    write_module("making", FACTORIES)
    assert succeeds("allowlist", f"making:{factory}") == succeeds("allowlist", "refund_app:graph")


def test_the_reviewed_list_covers_what_protect_was_told_to_allow(write_module, tmp_path):
    write_module("making", FACTORIES)
    (path := tmp_path / "allow.txt").write_text(succeeds("allowlist", "refund_app:graph"))
    drift = sealpoint("allowlist", "making:protected", "--check", path, "--why")
    assert drift.status == 1
    assert drift.out.startswith("+ round_trips:Pet  # passed to protect\n")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("\nraise RuntimeError('hunter2')", r"Importing app raised RuntimeError at .*app\.py:2\."),
        ("\n\ndef (", r"Importing app raised SyntaxError at .*app\.py:3\."),
        ("import sealpoint; sealpoint.Keyring.from_env()", "Importing app failed: SEALPOINT_KEYS"),
        (FACTORIES, r"Calling app:node, to make the graph, raised KeyError at .*app\.py:11\."),
        (
            "def __getattr__(name): raise (KeyError if name == 'node' else AttributeError)",
            r"Reading app:node raised KeyError at .*app\.py:1\.",
        ),
    ],
    ids=["raises", "syntax", "keys", "factory", "lazy"],
)
def test_a_fault_in_the_application_is_located(source, said, write_module):
    write_module("app", source)
    status, _, err = sealpoint("allowlist", "app:node")
    assert (status, "hunter2" in err) == (2, False)
    assert re.search(said, err), err


def test_help_has_examples_and_does_not_import_langgraph():
    program = """
        import sys
        from sealpoint.cli import app
        commands = "check threads scan allowlist show verify seal rotate unseal keys".split()
        for command in "", *commands:
            app([*command.split(), "--help"], standalone_mode=False)
        assert not [name for name in sys.modules if name.startswith("lang")]
    """
    assert run_python(program).count("Example") == 11


def test_progress_goes_to_a_terminal_and_data_to_stdout(desk, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    terminal, device = pty.openpty()
    process = start("-m", "sealpoint", "scan", desk.location, "--format", "json", stderr=device)
    os.close(device)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(terminal, 4096):
            shown += chunk
    os.close(terminal)
    assert json.loads(process.communicate()[0])["rows"]
    assert b"Scanning" in shown


def test_demo_fits_one_screen():
    process = start("-m", "sealpoint", "demo")
    out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    assert len(out.splitlines()) <= 24
    assert max(map(len, out.splitlines())) <= 80
    words = " ".join(out.split())
    for claim in ("paid 49.90", "stock LangGraph: built it", "did not build it", "TamperError"):
        assert claim in words
    assert "backup put back: refused RollbackError" in words
    assert "in silence sealpoint check: missing-node: A step waits for the node 'pay'" in words
    assert int(words.removesuffix(" times smaller").split()[-1]) >= 10
