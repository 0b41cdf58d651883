"""The rules for what a sealed checkpoint needs of other rows."""

from collections.abc import Collection, Container, Iterator
from typing import Any

from sealpoint.errors import TamperError
from sealpoint.seal import segments
from sealpoint.seal.cleartext import DELTA_COUNTERS
from sealpoint.seal.headers import CheckpointHeader


def cleared_parent(header: CheckpointHeader, shown_parent: str | None) -> str | None:
    """Check a row's parent link. If it was cleared, as `prune` does, the parent returned has to
    be gone: raise `changed_parent()` if it is not.
    """
    if shown_parent and shown_parent != header.parent:
        raise changed_parent()
    return None if shown_parent else header.parent


def changed_parent() -> TamperError:
    return TamperError("The parent link of a sealed checkpoint was changed")


def needed_rows(header: CheckpointHeader) -> Iterator[tuple[str, str]]:
    """Each value row that a checkpoint needs: its name in the outline, and its channel."""
    yield from ((channel, channel) for channel in header.in_rows)
    for channel, layout in header.compact.items():
        yield from ((segments.row_name(d), channel) for d, host in layout.segments if host is None)


def check_rows(header: CheckpointHeader, present: Container[str]) -> None:
    for name, channel in needed_rows(header):
        if name not in present:
            raise TamperError("A channel value that a sealed checkpoint needs is missing").locate(
                channel=channel
            )


def planted_value() -> TamperError:
    return TamperError("A value was planted in the readable part of a sealed record")


def check_orphan(
    wanted: Collection[str], versioned: Collection[str], metadata: Any, shown_parent: str | None
) -> None:
    """For a checkpoint whose sealed parent is gone, and which has no value of the `wanted`
    channels: raise if one of them had been written by then.
    """
    # It was pruned. LangGraph also asks for the history of other empty channels.
    if shown_parent is None and DELTA_COUNTERS not in metadata:
        return
    if needed := [channel for channel in wanted if channel in versioned]:
        raise missing_ancestor().locate(channel=min(needed))


def missing_ancestor() -> TamperError:
    return TamperError("An earlier checkpoint that a DeltaChannel needs is missing")
