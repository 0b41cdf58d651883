"""A deployment, and random honest work on it that remembers all that the store ever held."""

import copy
from contextlib import suppress
from itertools import count

from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from sealpoint import Keyring, TenantKeys, protect, prune

from fuzz.tampering import reads
from fuzz.tampering.application import FAILING_ANSWER, ROUTES, Failure, build
from tests.support.desk import long, tenant_of
from tests.support.stores import thread

THREADS = ("a", "b", "c")
TENANTS = ("acme", "globex")


def _with_copy_thread(saver):
    """A sealed saver copies threads itself, but offers that only if its own saver does."""

    def never_called(*_):
        raise AssertionError("The saver would copy records that are bound to their thread")

    methods = dict.fromkeys(("copy_thread", "acopy_thread"), never_called)
    saver.__class__ = type("Copying", (type(saver),), methods)
    return saver


class World:
    def __init__(self, store, rng, *, witnessed, tenanted):
        self.store, self.rng, self.tenanted = store, rng, tenanted
        self.saver = _with_copy_thread(store.saver())
        self.stock = build(self.saver)
        self.witness = InMemoryStore() if witnessed else None
        self.keys = self.root = Keyring.generate()
        self.erased_key_id = None
        if tenanted:
            self.keys = TenantKeys(self.root, InMemoryStore(), tenant_of)
            self.erased_key_id = self.keys.writing_key("gone").id
            self.keys.erase("gone")
        self.owners = dict(zip(THREADS, (*TENANTS, TENANTS[0]), strict=True))
        self.workers = [self.worker(), self.worker(compact=True, compress=True)]
        self.diary = []
        self.snapshots = []
        """The store after each piece of work."""
        self.versions = set()
        """Every version of a checkpoint that an honest read has given."""
        self.owners_at = {}
        """By its address, the tenant whose work stored each checkpoint."""
        self.pruned, self.without_history = set(), set()
        self._numbers = count()

    def worker(self, graph=None, **options):
        defaults = {"keys": self.keys, "witness": self.witness, "searchable": ["tenant"]}
        return protect(graph or self.stock, **(defaults | options))

    def config(self, name, **configurable):
        return {"configurable": {"thread_id": name, "tenant": self.owners[name], **configurable}}

    def call(self, target, method, *arguments, **options):
        """Call a method or its async twin, whichever the store is for. Iterators become lists."""
        lists = method in ("list", "get_state_history")
        if not self.store.is_async:
            result = getattr(target, method)(*arguments, **options)
            return list(result) if lists else result
        result = getattr(target, f"a{method}")(*arguments, **options)
        return self.store.wait(_collected(result) if lists else result)

    def invoke(self, worker, given, config, durability="sync"):
        # One task at a time, so that a seed always leads to the same rows.
        config = {**config, "max_concurrency": 1}
        return self.call(worker, "invoke", given, config, durability=durability)

    def save_witness(self):
        """Return a function that puts the witness back as it is now."""
        items = self.witness.search((), limit=10**6) if self.witness else []
        saved = {(item.namespace, item.key): copy.deepcopy(item.value) for item in items}

        def put_back():
            for item in self.witness.search((), limit=10**6) if self.witness else []:
                self.witness.delete(item.namespace, item.key)
            for (namespace, key), value in saved.items():
                self.witness.put(namespace, key, copy.deepcopy(value))

        return put_back

    def work(self, steps):
        for name in THREADS:
            self._do(self.turn, name)
        for _ in range(steps):
            name = self.rng.choice(THREADS)
            state = self.call(self.workers[0], "get_state", self.config(name))
            choices = [self.turn] * 4
            if state.created_at:
                choices += [self.fork, self.replay, self.store_again, self.delete, self.trim]
            if any(task.interrupts or task.error for task in state.tasks):
                choices += [self.answer] * 12
            self._do(self.rng.choice(choices), name)

    def _do(self, work, name):
        with suppress(Failure):
            self.diary.append(f"{work.__name__} {name}")
            work(self.rng.choice(self.workers), name)
        self.snapshots.append(self.store.snapshot())
        for at in map(reads.address_of, self.snapshots[-1]["checkpoints"]):
            self.owners_at.setdefault(at, self.owners[at.thread])
        self.versions |= reads.versions_in(reads.of_thread(self, self.workers[0], name))

    def _note(self, detail):
        self.diary[-1] += f" ({detail})"

    def _past(self, worker, name):
        history = self.call(worker, "get_state_history", self.config(name))
        self._note(f"{(back := self.rng.randrange(len(history)))} back")
        return self.config(name, **history[back].config["configurable"])

    def _durability(self):
        self._note(durability := self.rng.choice(["sync", "sync", "sync", "exit"]))
        return durability

    def turn(self, worker, name):
        self._note(route := self.rng.choice(ROUTES))
        given = {"route": route, "lines": [long(f"{name} said {next(self._numbers)}")]}
        self.invoke(worker, given, self.config(name), self._durability())

    def answer(self, worker, name):
        self._note(word := self.rng.choice(["approve", "reject", FAILING_ANSWER]))
        given = Command(resume=f"{word} {next(self._numbers)}")
        self.invoke(worker, given, self.config(name), self._durability())

    def fork(self, worker, name):
        values = {"lines": [long(f"{name} edited {next(self._numbers)}")], "log": ["edited"]}
        self.call(worker, "update_state", self._past(worker, name), values, as_node="file")

    def replay(self, worker, name):
        config = self._past(worker, name)
        # Under "exit", LangGraph stores an empty first checkpoint, which it cannot itself replay.
        if self.call(worker.checkpointer, "get_tuple", config).checkpoint["channel_versions"]:
            self.invoke(worker, None, config)

    def store_again(self, worker, name):
        """Store the newest checkpoint under its own id, with other metadata."""
        saver = worker.checkpointer
        row = self.call(saver, "get_tuple", self.config(name))
        parent = (row.parent_config or thread(name, checkpoint_ns=""))["configurable"]
        metadata = {**row.metadata, "label": next(self._numbers)}
        self.call(saver, "put", self.config(name, **parent), row.checkpoint, metadata, {})

    def delete(self, worker, name):
        self.call(worker.checkpointer, "delete_thread", name)
        self.owners[name] = self.rng.choice(TENANTS)
        self._note(f"now {self.owners[name]}")

    def trim(self, _, name):
        self._note(f"keep {(keep := self.rng.randint(1, 3))}")
        before = set(map(reads.address_of, self.store.rows("checkpoints")))
        report = prune(self.store.location, self.keys, keep=keep, thread=name, witness=self.witness)
        assert report.clean, report.findings
        self.pruned |= before - set(map(reads.address_of, self.store.rows("checkpoints")))


async def _collected(iterator):
    return [item async for item in iterator]
