"""Keeping channel versions unique behind the server's adapter.

A sealed value is bound to its version, so `SealedSaver` draws versions from `secrets`. The adapter
never asks it, and draws from `random`, which an application may seed. So each of the adapter's
versions is stored with a random tail. That keeps their order.
"""

import re
import secrets
from typing import Any

_ADAPTERS = re.compile(r"\d{32}\.[01]\.\d{16}")


def with_unique_versions(
    checkpoint: Any, new_versions: Any, parents: dict[str, Any]
) -> tuple[Any, Any]:
    """Give each new version a random tail. An unchanged channel keeps its parent's version."""
    drawn, tail, unique = checkpoint["channel_versions"], f"{secrets.randbits(60):019}", {}
    for channel, version in drawn.items():
        if type(version) is str and _ADAPTERS.fullmatch(version):
            before = str(parents.get(channel))
            is_kept = channel not in new_versions and before.startswith(version)
            unique[channel] = before if is_kept else version + tail

    def replaced(versions: dict[str, Any]) -> dict[str, Any]:
        return {c: unique.get(c, v) if v == drawn.get(c) else v for c, v in versions.items()}

    if not unique:
        return checkpoint, new_versions
    seen = {node: replaced(versions) for node, versions in checkpoint["versions_seen"].items()}
    checkpoint = {**checkpoint, "channel_versions": replaced(drawn), "versions_seen": seen}
    return checkpoint, replaced(new_versions)
