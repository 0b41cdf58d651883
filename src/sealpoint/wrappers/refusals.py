"""Reporting what a wrapper refuses."""

from sealpoint.codec.events import logger
from sealpoint.errors import BlockedTypeError, SealpointError
from sealpoint.policy.allowed import Allowlist
from sealpoint.seal.rows import Address

DELTA_IS_LOST = "its DeltaChannel could not be rebuilt"


def log_refusal(error: SealpointError) -> None:
    """Log a refusal once, however many wrappers the error passes through."""
    if vars(error).get("_is_logged"):
        return
    vars(error)["_is_logged"] = True
    kind = type(error).__name__
    where = {name: getattr(error, name) for name in ("thread_id", "checkpoint_id", "channel")}
    logger.error("Refused with %s: %s", kind, str(error), extra={**where, "kind": kind})


def parent_is_gone(kind: type[SealpointError], outcome: str, parent: Address) -> SealpointError:
    """Return the error for a checkpoint that is not stored, since it would lack its parent."""
    return kind(
        f"The checkpoint that this run goes on from is gone, so {outcome}",
        "Nothing was stored. A prune or a deletion may have taken it: run again without a "
        "checkpoint_id, to go on from the thread's newest checkpoint.",
    ).locate(parent.thread_id, parent.checkpoint_id)


def one_error(errors: list[SealpointError], allowlist: Allowlist) -> SealpointError:
    """Return one error for several records: that for all blocked types, or else the first."""
    blocked = [error for error in errors if isinstance(error, BlockedTypeError)]
    if len(blocked) < 2 or not any(error.types for error in blocked):
        return (blocked or errors)[0]
    merged = allowlist.refusal(
        [name for error in blocked for name in error.types],
        [call for error in blocked for call in error.calls],
    )
    first = blocked[0]
    merged.steps = first.steps
    return merged.locate(first.thread_id, first.checkpoint_id, first.channel)
