"""Every error and warning that sealpoint raises. None holds a stored value or a key."""

import re
from collections.abc import Iterable
from typing import Self

from sealpoint.text import printable

# A dict key is stored data too, so a path shows only the keys that look like field names.
_FIELD_LIKE = re.compile(r"[^\W\d][\w -]{0,47}")


def is_field_like(key: str) -> bool:
    return bool(_FIELD_LIKE.fullmatch(key)) and sum(map(str.isdigit, key)) <= 3


class Attribute(str):
    """A step of a path that is written `.name`, where a plain string is written `["name"]`."""


def format_path(steps: Iterable[object]) -> str:
    return "".join(map(_format_step, steps))


def _format_step(step: object) -> str:
    if isinstance(step, Attribute) and is_field_like(step):
        return f".{step}"
    if type(step) is int and abs(step) < 10**6:
        return f"[{step}]"
    if type(step) is str and is_field_like(step):
        return f'["{step}"]'
    return "[...]"


class SealpointError(Exception):
    """Says what happened (`problem`), where, and what to do (`fix`)."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(problem, fix)
        self.problem = problem
        self.fix = fix
        self.thread_id: str | None = None
        self.checkpoint_id: str | None = None
        self.channel: str | None = None
        self.steps: tuple[object, ...] = ()

    def locate(
        self, thread_id: object = None, checkpoint_id: object = None, channel: object = None
    ) -> Self:
        """Fill in the parts of the location that are still unknown."""
        if self.thread_id is None and thread_id is not None:
            self.thread_id = str(thread_id)
        if self.checkpoint_id is None and checkpoint_id is not None:
            self.checkpoint_id = str(checkpoint_id)
        if self.channel is None and channel is not None:
            self.channel = str(channel)
        if self.channel is None and len(self.steps) > 1 and self.steps[0] == "channel_values":
            self.channel, self.steps = str(self.steps[1]), self.steps[2:]
        return self

    @property
    def path(self) -> str:
        """The value's place in the state, such as `messages[3].artifact["client"]`."""
        steps = format_path(self.steps)
        if len(steps) > 300:
            steps = f"{steps[:200]}...{steps[-80:]}"
        return printable(self.channel) + steps if self.channel else steps.removeprefix(".")

    def __str__(self) -> str:
        where = [
            f"thread '{printable(self.thread_id)}'" if self.thread_id is not None else "",
            f"checkpoint {printable(self.checkpoint_id)}" if self.checkpoint_id else "",
            f"at {self.path}" if self.path else "",
        ]
        place = ", ".join(filter(None, where))
        return f"{self.problem}{f' ({place})' if place else ''}. {self.fix}".rstrip()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class ConfigError(SealpointError):
    """The arguments, graph, saver, store or keyring cannot be used as given."""


class UnavailableError(ConfigError):
    """The witness, the key store or the KMS cannot be reached. Trying later may help."""


class TenantError(ConfigError):
    """The thread is another tenant's, or the config names no tenant where one is needed."""


class EncodeError(SealpointError, TypeError):
    """A value cannot be stored. LangGraph's own serializer raises `TypeError` for that."""


class BlockedTypeError(SealpointError):
    """The store names types that are not allowed. `types` has every one of the load, and
    `calls` every method that it asks for.
    """

    def __init__(
        self,
        problem: str,
        fix: str = "",
        types: Iterable[tuple[str, str]] = (),
        calls: Iterable[tuple[str, str, str]] = (),
    ) -> None:
        super().__init__(problem, fix)
        self.types = frozenset(types)
        self.calls = frozenset(calls)


class RestoreError(SealpointError):
    """A stored object is allowed, but today's class cannot hold it."""


class CorruptDataError(SealpointError):
    """Stored bytes are not something that an encoder writes."""

    def __init__(
        self,
        problem: str,
        fix: str = "Restore the row from a backup, or resume from an earlier checkpoint; "
        "`sealpoint scan` lists damaged rows.",
    ) -> None:
        super().__init__(problem, fix)


class LimitError(SealpointError):
    """A record is larger or deeper than `Limits` allows."""


class TamperError(SealpointError):
    """A sealed record was changed, forged, moved or removed."""

    FIX = (
        "Damage to the store can cause this, and so can a prune, a deletion, a TTL or a clean-up "
        "job that took rows which the thread still needs. If nothing of the kind explains it, "
        "treat the store as compromised. `sealpoint verify` lists every such record, and "
        "`sealpoint repair` takes the thread back to its newest state that verifies."
    )

    def __init__(self, problem: str, fix: str = FIX) -> None:
        super().__init__(problem, fix)


class RollbackError(TamperError):
    """The witness has seen a later state of the thread than the store holds."""

    FIX = (
        "A restore from backup, a lagging replica, a TTL, or a deletion during a run or past "
        "graph.checkpointer can cause this. If nothing of the kind explains it, treat the store "
        "as compromised. `sealpoint repair --witness` accepts the store as it is, after which "
        "finished steps may run again."
    )

    def __init__(self, problem: str, fix: str = FIX) -> None:
        super().__init__(problem, fix)


class UnsealedError(TamperError):
    """A record has no seal, in a store that should hold only sealed ones."""

    def __init__(
        self,
        problem: str = "A record is not sealed",
        fix: str = "If it was written before sealing was adopted, or by a worker that does not "
        "seal, run `sealpoint scan` and then `sealpoint seal`. Otherwise it was planted: treat "
        "the store as compromised, and remove it with `sealpoint repair`.",
    ) -> None:
        super().__init__(problem, fix)


class UnknownKeyError(TamperError):
    """A record needs the key `key_id`, which is unknown or, if `erased`, was erased on purpose."""

    def __init__(self, problem: str, fix: str = "", key_id: str = "", erased: bool = False) -> None:
        super().__init__(problem, fix)
        self.key_id = key_id
        self.erased = erased


def is_erased(error: SealpointError) -> bool:
    return isinstance(error, UnknownKeyError) and error.erased


class SealpointWarning(UserWarning):
    """The base of sealpoint's warnings."""


class UnlistedTypeWarning(SealpointWarning):
    """A value was stored whole, but its type is not allowed: a load refuses or flattens it."""


class InexactValueWarning(SealpointWarning):
    """A value has no exact form, and was stored as an equal plain value or as its data.

    These values give it, and come back as follows:

    - As its base type: a subclass that is written in C, has an attribute that cannot be stored, or
      extends numpy's array. In a model, also an undeclared subclass of `set`, `Decimal` or the
      like.
    - As its fields, value or base type: an undeclared class that is made at run time or in a
      function.
    - As its value: in a model, an undeclared enum member or root model around an integer of 64 bits
      or more, or around a lone surrogate.
    - At a fixed offset: a `datetime` in a driver's own time zone.
    - As a plain dict or array: a `defaultdict` whose factory is a function, or a dtype's metadata.
    - As what its `_asdict`, `model_dump` or `dict` returns: a query's row, or another such object.
    - As its dump, validated if possible: a model's field that only its serializer can store.
    - As what `__post_init__` makes: a dataclass's attribute that is no field and cannot be stored.
    - As a list: a tuple that becomes the value of a channel declared as a list.
    - As its `repr`: an exception in the state, unless it is an allowed dataclass.
    """


class DroppedFieldWarning(SealpointWarning):
    """A stored field is no longer in its class, and was left out."""


class ProtectionWarning(SealpointWarning):
    """Something is set up so that the allowlist does not cover it."""
