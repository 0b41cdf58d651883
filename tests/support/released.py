"""Workers of different releases on one store, each in a process of its own.

`python -m tests.support.released` is such a worker. It reads one call a line, and answers it.
It uses only public names, with the arguments that the releases had.
"""

import json
import subprocess
import sys
import tarfile
import traceback
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from sqlite3 import connect

from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

import sealpoint

from tests.support.desk import desk, take_step, tenant_of
from tests.support.graphs import python_command
from tests.support.servers import ROOT
from tests.support.snapshots import store_again
from tests.support.stores import thread

COMMITS = {"0.1.0": "7f1173b", "0.2.0": "fca463c"}


def unpack(release, folder):
    """Return a folder with the release's source, or None if this checkout lacks its commit."""
    command = ["git", "archive", f"{COMMITS[release]}:src"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        return None
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


class Refused(Exception):
    """The worker raised one of sealpoint's errors. Its class's name begins the message."""


class Remote:
    """Calls the methods of a `Worker` in another process."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, name):
        def call(*arguments, **options):
            print(json.dumps([name, arguments, options]), file=self._process.stdin, flush=True)
            outcome, value = json.loads(self._process.stdout.readline())
            if outcome == "refused":
                raise Refused(value)
            assert outcome == "returned", value
            return value

        return call


@contextmanager
def worker(source):
    command, options = python_command("-m", __spec__.name)
    options["env"]["PYTHONPATH"] = f"{source}:{ROOT}"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as job:
        assert Path(Remote(job).source()).is_relative_to(source)
        yield Remote(job)


class Worker:
    def __init__(self):
        self._exits = ExitStack()

    def source(self):
        return sealpoint.__file__

    def open(self, location, folder, *, sealed=True, shared=False, **options):
        """Protect the desk anew. `shared` adds tenants, a witness and memories, in `folder`."""
        self._exits.close()
        self._location, self._keys = location, sealpoint.Keyring.load(f"{folder}/keys.json")
        if shared:
            key_store = self._long_term_store(f"{folder}/key-store.sqlite")
            self._keys = sealpoint.TenantKeys(self._keys, key_store, tenant_of)
            options["witness"] = self._long_term_store(f"{folder}/witness.sqlite")
            self._memories = sealpoint.SealedStore(
                self._long_term_store(f"{folder}/memories.sqlite"),
                self._keys,
                searchable=["kind"],
                tenant_of=lambda namespace: namespace[0],
            )
        self._witness = {"witness": options["witness"]} if shared else {}
        saver = self._exits.enter_context(_saver_at(location))
        self._graph = sealpoint.protect(desk(saver), keys=self._keys if sealed else None, **options)

    def _long_term_store(self, path):
        connection = connect(path, check_same_thread=False, isolation_level=None)
        self._exits.callback(connection.close)
        (store := SqliteStore(connection)).setup()
        return store

    def step(self, name, step, tenant="acme"):
        take_step(self._graph, thread(name, tenant=tenant), step)

    def state(self, name, tenant="acme"):
        return self._graph.get_state(thread(name, tenant=tenant), subgraphs=True).values

    def history(self, name, tenant="acme"):
        states = self._graph.get_state_history(thread(name, tenant=tenant))
        return [[state.config["configurable"]["checkpoint_id"], state.values] for state in states]

    def fork(self, name, checkpoint_id, values):
        config = thread(name, tenant="acme", checkpoint_ns="", checkpoint_id=checkpoint_id)
        self._graph.update_state(config, values, as_node="file")

    def replay(self, name, checkpoint_id):
        config = thread(name, tenant="acme", checkpoint_ns="", checkpoint_id=checkpoint_id)
        self._graph.invoke(None, config, durability="sync")

    def store_again(self, name):
        store_again(self._graph.checkpointer, thread(name, tenant="acme"))

    def delete_thread(self, name):
        self._graph.checkpointer.delete_thread(name)

    def remember(self, tenant, key, value):
        self._memories.put((tenant,), key, value)

    def memories(self, tenant, kind):
        return {i.key: i.value for i in self._memories.search((tenant,), filter={"kind": kind})}

    def erase(self, tenant):
        self._keys.erase(tenant)

    def rewrap(self):
        self._keys.rewrap()

    def verify(self):
        return _findings(sealpoint.verify(self._location, self._keys, **self._witness))

    def verify_memories(self):
        return _findings(sealpoint.verify(self._memories, self._keys))

    def prune(self, keep):
        report = sealpoint.prune(self._location, self._keys, keep=keep, **self._witness)
        assert report.clean, report.findings
        return report.checkpoints

    def repair(self, removed):
        report = sealpoint.repair(self._location, self._keys, removed=removed, **self._witness)
        assert report.clean, report.findings


def _saver_at(location):
    if location.startswith("mongodb"):
        return MongoDBSaver.from_conn_string(*location.rsplit("/", 1))
    return (PostgresSaver if "://" in location else SqliteSaver).from_conn_string(location)


def _findings(report):
    return [[finding.kind, finding.thread_id, finding.detail] for finding in report.findings]


def serve():
    serving = Worker()
    for line in sys.stdin:
        name, arguments, options = json.loads(line)
        try:
            answer = "returned", getattr(serving, name)(*arguments, **options)
        except sealpoint.SealpointError as error:
            answer = "refused", f"{type(error).__name__}: {error}"
        except Exception:
            answer = "failed", traceback.format_exc()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve()
