"""Checking the set-up: which layers are on, whether their services answer, and what is amiss."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from langgraph.store.base import BaseStore

from sealpoint.admin.commands.check.report import CheckReport, Layer, Problem
from sealpoint.admin.commands.check.subject import Subject
from sealpoint.admin.loops import Caller
from sealpoint.backends.connection import Connection
from sealpoint.backends.known_connections import connection_of
from sealpoint.keys.checking import key_store_of, keyring_of
from sealpoint.keys.provider import root_of, tenant_finder
from sealpoint.policy.derive import derive
from sealpoint.stores.client import StoreClient, leaving_unused
from sealpoint.wrappers.options import SealOptions
from sealpoint.wrappers.store import SealedStore

_UNPROTECTED = Problem(
    "unprotected",
    "The graph or saver is not protected: whoever can write to its store can run code in it",
    "Run what sealpoint.protect(graph) returns. If a host brings the saver, add hosted=True.",
)
_REPORT_MODE = Problem(
    "report-mode",
    'mode="report" is on, so a load still builds whatever the store names',
    "Remove it once no thread has a blocked type.",
)
_WITNESS_IN_MEMORY = Problem(
    "witness-in-memory",
    "The witness is in memory, so a restart forgets it and no other worker shares it",
    "Give witness= a durable store in another database.",
)
_KEY_STORE_IN_MEMORY = Problem(
    "key-store-in-memory",
    "The key store is in memory, so a restart loses every tenant's keys, and its threads with them",
    "Give TenantKeys a durable store.",
)
_WITNESS_SHARES_DATABASE = Problem(
    "witness-shares-database",
    "The witness is in the checkpoints' own database, so one restore or intruder takes both back",
    "Move it to another database, with its own credentials and backups.",
)


def check_setup(subject: Subject, report: CheckReport, opened: ExitStack) -> None:
    """Fill in the layers and the set-up's findings. Raises if a service does not answer."""
    setup = _Setup(subject, opened)
    report.tried += dict.fromkeys(setup.try_services())
    report.layers += setup.layers()
    report.setup += dict.fromkeys([*setup.lax_settings(), *setup.misplaced_stores()])


class _Setup:
    def __init__(self, subject: Subject, opened: ExitStack) -> None:
        self._subject, self._seal, self._opened = subject, subject.seal, opened
        self._witness = self._seal.witness if self._seal else None
        reached = (each for graph in subject.graphs for each in derive(graph).graphs.values())
        self._memories = [graph.store for graph in reached if isinstance(graph.store, BaseStore)]
        self._sealed_memories = [each for each in self._memories if isinstance(each, SealedStore)]
        self._providers = [each.keys for each in self._sealed_memories]
        self._providers += [self._seal.keys] if self._seal else []

    def try_services(self) -> Iterator[str]:
        """Read from the witness, each key store and each KMS, and yield their names."""
        if self._witness is not None:
            yield self._try_store(self._witness, "witness")
        for keys in {id(each): each for each in self._providers}.values():
            if (key_store := key_store_of(keys)) is not None:
                yield self._try_store(key_store, "key store")
            if (keyring := keyring_of(keys)) is not None and keyring.kms:
                keyring.check_kms()
                yield f"the KMS ({keyring.kms.partition(':')[0]})"

    def _try_store(self, store: BaseStore, role: str) -> str:
        if Caller(store, self._opened)(StoreClient(store, role).check):
            self._opened.enter_context(leaving_unused(store))
        return f"the {role} ({type(store).__name__})"

    def layers(self) -> Iterator[Layer]:
        protection, seal = self._subject.protection, self._seal
        # Report mode builds everything, and so may the serializer under a `SealedSaver` alone.
        has_allowlist = protection is not None and not protection.allowlist.builds_everything
        declared = len(protection.allowlist.allowed) if protection else 0
        allowed = f"allows the safe set, and {declared:,} of the application's types"
        if seal and seal.trust_sealed:
            allowed += ", and any that it sealed itself"
        yield Layer(
            "allowlist",
            has_allowlist,
            "stored data that imports code, or builds an undeclared class",
            allowed if has_allowlist else "",
        )
        yield Layer(
            "seal",
            seal is not None,
            "reading, editing, forging or moving a stored row",
            _how_it_seals(seal) if seal else "",
        )
        yield Layer(
            "witness",
            self._witness is not None,
            "putting back an older copy of a thread, to run its steps again",
        )
        yield Layer(
            "tenant keys",
            bool(seal and tenant_finder(seal.keys)),
            "one tenant loading another's thread; reading an erased tenant",
        )
        yield Layer(
            "sealed memory",
            bool(self._memories) and len(self._sealed_memories) == len(self._memories),
            "reading, editing or moving an item of long-term memory",
            "" if self._memories else "no graph was compiled with a store",
        )

    def lax_settings(self) -> Iterator[Problem]:
        protection, seal = self._subject.protection, self._seal
        if protection is None:
            yield _UNPROTECTED
        elif protection.allowlist.reports:
            yield _REPORT_MODE
        if seal and seal.reads_unsealed:
            yield _accepts_unsealed("The saver", seal, "app:graph")
        for sealed in self._sealed_memories:
            if sealed.accept_unsealed or not sealed.seal_writes:
                yield _accepts_unsealed("The SealedStore", sealed, "app:store")
        for memory in self._memories if seal else ():
            if not isinstance(memory, SealedStore):
                yield Problem(
                    "plain-memory",
                    f"Threads are sealed, and long-term memory ({type(memory).__name__}) is not",
                    "Compile the graph with store=sealpoint.SealedStore(store, keys).",
                )

    def misplaced_stores(self) -> Iterator[Problem]:
        if self._seal is None:
            return
        databases = [self._connection(saver) for saver in self._subject.storing_savers]
        # A host's saver is not known yet, and is taken to be durable.
        is_durable = not databases or not all(each.is_in_memory for each in databases)
        if self._witness is not None:
            witness = self._connection(self._witness)
            if witness.is_in_memory and is_durable:
                yield _WITNESS_IN_MEMORY
            if any(witness.database == each.database for each in databases):
                yield _WITNESS_SHARES_DATABASE
        for key_store in map(key_store_of, self._providers):
            if key_store is not None and is_durable and self._connection(key_store).is_in_memory:
                yield _KEY_STORE_IN_MEMORY

    def _connection(self, part: Any) -> Connection:
        part = part.store if isinstance(part, SealedStore) else part
        return connection_of(part, Caller(part, self._opened).wait)


def _how_it_seals(seal: SealOptions) -> str:
    """Describe the key that seals new rows. A tenant's is not asked for, which would make one."""
    root = root_of(seal.keys)
    key = "" if root is None else f" with the key {root.writing_key().id}"
    if not seal.seal_writes:
        return "not yet: it opens sealed rows, and still writes and loads plain ones"
    if seal.reads_unsealed:
        return f"not yet: it seals new rows{key}, and still loads plain ones"
    return key and f"seals{key}"


def _accepts_unsealed(part: str, options: Any, named: str) -> Problem:
    option = "accept_unsealed=True" if options.accept_unsealed else "seal_writes=False"
    return Problem(
        "accept-unsealed",
        f"{part} has {option}, so it loads plain rows, which anyone with access can plant",
        f"Once every worker seals what it writes, run `sealpoint seal {named}`, and remove it.",
    )
