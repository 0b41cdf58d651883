"""Loading a thread as a worker would: through a protected saver, and into a graph's channels."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.types import StateSnapshot

from sealpoint.admin.commands.check.subject import Subject
from sealpoint.admin.loops import Caller
from sealpoint.backends.generic.loading import asked
from sealpoint.backends.known_connections import is_dict_in_memory
from sealpoint.codec.events import logger
from sealpoint.codec.settings import Settings
from sealpoint.keys.provider import KeyProvider, tenant_finder
from sealpoint.policy.derive import AnyGraph
from sealpoint.protection.guard import without_hooks
from sealpoint.protection.wiring import own_seal, wrapper_for
from sealpoint.seal.rows import Address
from sealpoint.steps import Call, Steps
from sealpoint.wrappers.options import Protection
from sealpoint.wrappers.policy import enforced_settings, joined_with_own

# A wrapper remembers what it has loaded, which is of no use for the next thread.
_LOADS_PER_WRAPPER = 250
_is_checking: ContextVar[bool] = ContextVar("sealpoint_is_checking", default=False)


class Loader:
    """Loads through a wrapper of its own, so that a running application's is left as it was."""

    def __init__(self, subject: Subject, opened: ExitStack) -> None:
        self._subject = subject
        self._storing = subject.storing_savers
        self._call = Caller(self._storing[0], opened, witness=subject.seal and subject.seal.witness)
        self._protection = _for_checking(subject)
        self._saver, self._loads = wrapper_for(subject.saver, self._protection), 0
        self._twins: dict[int, AnyGraph] = {}

    def try_saver(self) -> None:
        """Look for a thread that is not there. Raises `ConfigError` if the saver cannot."""
        if all(map(is_dict_in_memory, self._storing)):
            return
        protection = self._protection
        if protection.seal:
            protection = replace(protection, seal=replace(protection.seal, witness=None))
        saver = wrapper_for(self._subject.saver, protection)
        asked(self._storing[0], self._call, partial(_load_nothing, saver), "be read")

    def newest(self, at: Address) -> CheckpointTuple | None:
        """Load the newest checkpoint in a namespace."""
        self._loads += 1
        if not self._loads % _LOADS_PER_WRAPPER:
            self._saver = wrapper_for(self._subject.saver, self._protection)
        row: CheckpointTuple | None = self.call("get_tuple", at.at(None).config)
        return row

    def restore(self, graph: AnyGraph, row: CheckpointTuple) -> StateSnapshot:
        """Rebuild a graph's channels and the inputs of its next steps, and run none of them."""
        if (twin := self._twins.get(id(graph))) is None:
            twin = self._twins[id(graph)] = without_hooks(graph)
        twin.checkpointer = _Loaded(row, self)
        return twin.get_state({"configurable": {"thread_id": Address.of(row.config).thread_id}})

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        return self._call(lambda: _call(self._saver, method, *arguments, **options))


def _call(saver: Any, method: str, *arguments: Any, **options: Any) -> Steps[Any]:
    return (yield Call(saver, method, *arguments, **options))


def _load_nothing(saver: Any) -> Steps[None]:
    """Load a thread that cannot exist, with a made-up value for each key that a saver requires."""
    name = f"sealpoint-check-{uuid4()}"
    configurable = {"thread_id": name, "checkpoint_ns": "", "actor_id": name}
    while True:
        try:
            yield Call(saver, "get_tuple", {"configurable": dict(configurable)})
        except KeyError as error:
            if not error.args or error.args[0] in configurable:
                raise
            configurable[error.args[0]] = name
        else:
            return


def _for_checking(subject: Subject) -> Protection:
    """Return the application's settings, without those that let a blocked type pass.

    So a check builds nothing that is undeclared, even for a graph that is not protected yet.
    """
    protection, seal = subject.protection, own_seal(subject.saver)
    if seal and tenant_finder(seal.keys):
        seal = replace(seal, keys=_ForEveryTenant(seal.keys))
    if protection and protection.is_protected:
        allowlist = protection.allowlist
    elif protection and protection.seal and not protection.seal.reads_unsealed:
        return replace(protection, seal=seal)  # It builds only what it has sealed itself.
    elif subject.graphs:
        declared = enforced_settings(subject.graphs[0])
        allowlist = joined_with_own(declared, subject.saver, is_sealed=seal is not None)
    else:
        allowlist = protection.allowlist if protection else Settings()
    return Protection(replace(allowlist.strict(), on_blocked="raise", trusts=False), seal)


class _ForEveryTenant:
    """Keys whose `tenant_of` finds no tenant. The application's own expects a request's config."""

    def __init__(self, keys: KeyProvider) -> None:
        self._keys = keys
        self.key, self.writing_key = keys.key, keys.writing_key

    def tenant_of(self, config: object) -> None:
        return None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._keys, name)


class _Loaded(BaseCheckpointSaver[Any]):
    """Hands a graph the checkpoint that was just loaded, and fetches what else that needs."""

    def __init__(self, row: CheckpointTuple, loader: Loader) -> None:
        self._row, self._loader = row, loader

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple:
        return self._row

    def get_delta_channel_history(self, **arguments: Any) -> Any:
        return self._loader.call("get_delta_channel_history", **arguments)

    def get_transcript(self, **arguments: Any) -> Any:
        return self._loader.call("get_transcript", **arguments)

    def with_allowlist(self, extra_allowlist: object) -> "_Loaded":
        return self


@contextmanager
def without_logging() -> Iterator[None]:
    """Keep this call's refusals out of the log, where they would pass for a worker's."""
    for each in logger, logging.getLogger("langgraph"):
        each.addFilter(_is_a_workers)
    token = _is_checking.set(True)
    try:
        yield
    finally:
        _is_checking.reset(token)


def _is_a_workers(record: logging.LogRecord) -> bool:
    return not _is_checking.get()
