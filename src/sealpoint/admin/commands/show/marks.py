"""What `show` marks in a tree: the verdict on each record, as a scan would give it."""

from typing import NamedTuple

from sealpoint.codec.settings import Settings
from sealpoint.codec.survey import Surveyor
from sealpoint.policy.names import TypeName
from sealpoint.policy.suspicion import is_suspicious


class Mark(NamedTuple):
    is_blocked: bool
    is_suspicious: bool


class Marker:
    """Without an allowlist it blocks nothing, and still points out what no encoder writes."""

    def __init__(self, settings: Settings, *, has_allowlist: bool) -> None:
        self._surveyor, self._has_allowlist = Surveyor(settings), has_allowlist

    def of(self, name: TypeName) -> Mark:
        is_unlisted = self._surveyor.status(name) == "blocked"
        return Mark(is_unlisted and self._has_allowlist, is_unlisted and is_suspicious(name))
