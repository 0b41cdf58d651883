"""Spells the versions of a thread's channels in the form that the target's saver uses.

Some savers count in numbers, and others in text that starts with the number. LangGraph only ever
compares versions, so either will do, but a thread cannot have both.
"""

from collections.abc import Mapping
from typing import Any

from sealpoint.errors import CorruptDataError


class Versions:
    """Respells the versions of one namespace of a thread."""

    def __init__(self, kind: type) -> None:
        self._kind = kind
        self._contents: dict[tuple[str, Any], dict[object, int]] = {}

    def respelled(self, fields: dict[str, Any], contents: Mapping[str, object] | None) -> Any:
        """Return a checkpoint's fields, with its two tables of versions in the target's form.

        Where a version names a row, pass what identifies each channel's `contents`. Two branches
        that counted in numbers have the same version for different values, and now get two.
        """
        old = fields["channel_versions"]
        new = {name: self._spelled(version) for name, version in old.items()}
        for name, version in new.items() if contents is not None and self._kind is str else ():
            assert contents is not None
            variants = self._contents.setdefault((name, version), {})
            if variant := variants.setdefault(contents.get(name), len(variants)):
                new[name] = f"{version}.{variant}"
        seen = {
            node: {
                name: new[name] if old.get(name, ...) == version else self._spelled(version)
                for name, version in table.items()
            }
            for node, table in fields.get("versions_seen", {}).items()
        }
        return {**fields, "channel_versions": new, "versions_seen": seen}

    def _spelled(self, version: Any) -> Any:
        if version is None or type(version) is self._kind:
            return version
        count = version.partition(".")[0] if type(version) is str else version
        try:
            number = int(count or 0)
        except (TypeError, ValueError, OverflowError):
            raise CorruptDataError("A channel's version does not start with a number") from None
        return f"{number:032}.0" if self._kind is str else self._kind(number)
