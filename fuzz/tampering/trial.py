"""One edit of a world's store, and all that is then asked of it."""

import logging
import random
from collections import Counter
from itertools import chain

from langgraph.types import Command

from sealpoint import ConfigError, SealpointError, TenantError, UnknownKeyError, verify

from fuzz.tampering import admitted, commands, edits, reads
from fuzz.tampering.application import Failure
from fuzz.tampering.reads import address_of
from fuzz.tampering.world import THREADS, World
from tests.support.desk import long

ONE_OF_EACH = len(edits.EDITS)


class Honest:
    """What the store answers as the honest work left it."""

    def __init__(self, world):
        rows = (row for snapshot in world.snapshots for row in snapshot["checkpoints"])
        addresses = set(map(address_of, rows))
        self.reads = {name: reads.in_thread(world, name, addresses) for name in THREADS}
        self.reads[None] = reads.across_threads(world)
        self.answers = reads.answers(world, world.worker(), chain(*self.reads.values()))
        self.addresses = set(map(address_of, world.snapshots[-1]["checkpoints"]))
        self.results = {}
        """What a command or a run gave, by its name."""
        self._world, self._put_back_witness = world, world.save_witness()

    def has(self, name):
        return any(at.thread == name for at in self.addresses)

    def restore(self, snapshot):
        self._world.store.restore(snapshot)
        self._put_back_witness()


class Trial:
    def __init__(self, world, honest, edit, rng):
        self.world, self.honest, self.edit, self.rng = world, honest, edit, rng
        self.names = edit.threads or THREADS
        self.refused = set()
        """The threads in which a worker refuses some read."""
        self.stuck = set()
        """Those of them whose newest state it refuses."""
        self.changed = set()
        """The threads that differ in a way that the threat model admits."""
        self.went_back = set()
        """Those of them whose newest state differs."""
        self.flagged = set()
        """The threads in which `verify` has a finding."""
        self.taken_for_erased = set()
        """The refused ones that it passes over, since their every record names an erased key."""

    def expect(self, condition, fault):
        assert condition, fault

    def expect_as_before(self, name, result):
        """Hold a result to the one of the first trial, which edits nothing."""
        if not self.edit.threads:
            self.honest.results[name] = result
        before = self.honest.results.get(name)
        self.expect(result == before, f"{name} gives {result}, and not {before}")

    def compare(self, when, worker, names, *, may_refuse=True, owner_only=False, allowed=None):
        """Read threads in every way. Return the reads that were refused, and the differences."""
        world, refused, found = self.world, [], []
        wanted = [read for name in sorted(names, key=str) for read in self._reads_of(name)]
        if owner_only:
            wanted = [read for read in wanted if read.tenant == world.owners[read.at.thread]]
        for read, answer in reads.answers(world, worker, wanted).items():
            honest = self.honest.answers.get(read, [])
            if isinstance(answer, list):
                found += admitted.differences(world, read, honest, answer)
            elif self._is_a_refusal(read, answer, honest):
                is_edited = read.at.thread in (*self.edit.threads, None) and self.edit.threads
                self.expect(may_refuse and is_edited, f"{when}, a false alarm: {read}: {answer!r}")
                refused.append(read)
        for difference in found:
            is_allowed = allowed is not None and allowed(difference)
            is_fine = is_allowed or admitted.is_admitted(world, self.edit, difference)
            self.expect(is_fine, f"{when}: {difference}")
        return refused, found

    def _is_a_refusal(self, read, error, honest):
        """Tell an alarm from the refusal of a thread that is, or once was, another tenant's."""
        is_put_back = any(key[1] == read.at.thread for key in self.edit.put_back)
        if is_put_back and isinstance(error, TenantError):
            return False
        return type(error) is not type(honest)

    def _reads_of(self, name):
        known = self.honest.reads[name]
        if name is None:
            return known
        addresses = set(map(address_of, self.edit.snapshot["checkpoints"]))
        return list(dict.fromkeys(known + reads.in_thread(self.world, name, addresses)))

    def verify(self, **selection):
        world = self.world
        try:
            report = verify(world.store.location, world.keys, witness=world.witness, **selection)
        except ConfigError:  # It finds no such thread.
            assert selection
            return set()
        except UnknownKeyError:  # The keys open nothing that was selected.
            return {selection["thread"]} if "thread" in selection else set(self.edit.threads)
        return {finding.thread_id for finding in report.findings}

    def run(self):
        self._read()
        self._hold_verify_to_the_worker()
        for command in commands.READING:
            command(self)
        self.expect(self.world.store.snapshot() == self.edit.snapshot, "A read changed the store")
        for command in (Trial._go_on, Trial._fork, Trial._copy_thread, *commands.WRITING):
            command(self)
            self.honest.restore(self.edit.snapshot)

    def _read(self):
        """Read as a worker that has just started, and as one that did the honest work."""
        refused, found = self.compare("a new worker", self.world.worker(), [*self.names, None])
        self.compare("an old worker", self.rng.choice(self.world.workers), self.names)
        self.refused = {read.at.thread for read in refused} - {None}
        newest = (read for read in refused if read.at[1:] == ("", None))
        self.stuck = {read.at.thread for read in newest if read.method == "get_state"}
        self.changed = {each.at.thread for each in found if each.read.at.thread}
        self.went_back = {
            each.at.thread
            for each in found
            if each.read.method in ("get_state", "get_tuple") and each.read.at.id is None
        }

    def _hold_verify_to_the_worker(self):
        self.flagged = self.verify()
        world = self.world
        for name in self.refused - self.flagged:
            is_admitted = admitted.PASSES_FOR_ERASED.applies(world, self.edit, name)
            opens_some = verify(world.store.location, world.keys, thread=name).keys
            self.expect(is_admitted and not opens_some, f"verify passes {name}")
            self.taken_for_erased.add(name)
            self.changed.add(name)
        for name in self.flagged - self.refused:
            is_admitted = admitted.ONLY_VERIFY_SEES.applies(self.world, self.edit, name)
            self.expect(is_admitted, f"verify has a finding in {name}, which loads")
        for name in self.flagged:
            self.expect(self.verify(thread=name) == {name}, f"verify --thread passes {name}")
            if self.world.tenanted and self.world.witness and self.honest.has(name):
                found = self.verify(tenant=self.world.owners[name])
                self.expect(name in found, f"verify --tenant passes {name}")

    def _go_on(self):
        """Answer whatever each thread is waiting for, and then take a turn."""
        for name in self.names:
            worker, config, results = self.world.worker(compact=True), self.world.config(name), []
            try:
                if self.world.call(worker, "get_state", config).interrupts:
                    results.append(self._run(worker, Command(resume="go on"), config))
                turn = {"route": "chat", "lines": [long("one more")]}
                results.append(self._run(worker, turn, config))
            except SealpointError as error:
                # A load goes by a write's sealed index, and the store's next write by its column.
                is_expected = name in self.refused | self.changed | self.flagged
                self.expect(is_expected, f"A run of {name} is refused, and nothing else: {error!r}")
                continue
            self.expect(edits.FORGED not in repr(results), "A run takes a planted value")
            if name not in self.went_back:
                self.expect_as_before(f"a run of {name}", results)

    def _fork(self):
        """Update the state at the middle of each thread's history."""
        world = self.world
        for name in filter(self.honest.has, self.names):
            ids = sorted(at.id for at in self.honest.addresses if at[:2] == (name, ""))
            past = world.config(name, checkpoint_ns="", checkpoint_id=ids[len(ids) // 2])
            worker = world.worker()
            try:
                world.call(worker, "update_state", past, {"log": ["forked"]}, as_node="file")
                values = world.call(worker, "get_state", world.config(name)).values
            except SealpointError as error:
                is_expected = name in self.refused | self.changed
                self.expect(is_expected, f"A fork of {name} is refused, and no read: {error!r}")
                continue
            self.expect(edits.FORGED not in repr(values), "A fork takes a planted value")
            if world.witness or name not in self.changed:
                self.expect_as_before(f"a fork of {name}", values)

    def _copy_thread(self):
        """Copy each thread away, delete it, and copy it back."""
        world = self.world
        for name in self.names:
            saver = world.worker().checkpointer
            try:
                world.call(saver, "copy_thread", name, "spare")
            except SealpointError as error:
                is_expected = name in self.flagged | self.taken_for_erased
                is_expected |= admitted.TWO_TENANTS.applies(self.world, self.edit, name)
                self.expect(is_expected, f"copy_thread refuses {name}: {error!r}")
                world.call(saver, "delete_thread", "spare")
                continue
            self.expect(name not in self.refused, f"copy_thread takes {name}, which is refused")
            world.call(saver, "delete_thread", name)
            world.call(saver, "copy_thread", "spare", name)
            world.call(saver, "delete_thread", "spare")
            self.compare("after copy_thread", world.worker(), [name], may_refuse=False)

    def _run(self, worker, given, config):
        try:
            state = self.world.invoke(worker, given, config)
        except Failure:
            return "failed"
        return state | {"__interrupt__": [each.value for each in state.get("__interrupt__", ())]}


def run(store, seed, *, steps=12, trials=ONE_OF_EACH, only=None):
    """Do a seed's honest work on an empty store, and then try edits, each on the honest rows.

    Returns how the trials ended. `only` is the number of the one trial to run, to look into it.
    """
    rng, outcomes = random.Random(seed), Counter()
    world = World(store, rng, witnessed=seed % 4 != 3, tenanted=seed % 3 != 2)
    where = f"seed {seed}, witness={bool(world.witness)}, tenants={world.tenanted}"
    logging.disable()
    try:
        world.work(steps)
        honest = Honest(world)
        Trial(world, honest, edits.Edit("", world.snapshots[-1], set(), set(), {}), rng).run()
        for number in range(trials) if only is None else [only]:
            rng = random.Random(f"{seed} {number}")
            name = edits.EDITS[(seed * trials + number) % len(edits.EDITS)]
            edit = edits.make(world, rng, name)
            where = f"{where.partition(';')[0]}; trial {number}, {edit.description}"
            if edit.threads:
                (trial := Trial(world, honest, edit, rng)).run()
                outcomes[
                    "refused" if trial.flagged else "admitted" if trial.changed else "same"
                ] += 1
            honest.restore(world.snapshots[-1])
    except Exception as error:
        error.add_note(f"{where}\nafter: {', '.join(world.diary)}")
        raise
    finally:
        logging.disable(logging.NOTSET)
    return outcomes
