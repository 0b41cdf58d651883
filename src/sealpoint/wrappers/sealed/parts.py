"""The parts of a sealed saver that last from one call to the next."""

from functools import partial
from typing import TYPE_CHECKING

from sealpoint.backends.generic.quirks import quirks_of
from sealpoint.backends.known import backend_of, library_class
from sealpoint.errors import ConfigError
from sealpoint.keys.provider import tenant_finder
from sealpoint.seal.checkpoints import Opener
from sealpoint.seal.record import Sealer
from sealpoint.wrappers.inner import Inner
from sealpoint.wrappers.options import SealOptions
from sealpoint.wrappers.policy import cipher_of, decrypted
from sealpoint.wrappers.saver import AnySaver
from sealpoint.wrappers.sealed.cache import CheckpointCache
from sealpoint.wrappers.serializers import Serializers
from sealpoint.wrappers.takeover import holdings_of

if TYPE_CHECKING:
    from sealpoint.wrappers.sealed.write_guard import WriteGuard


class Parts:
    def __init__(self, saver: AnySaver, options: SealOptions, serializers: Serializers) -> None:
        self.options, self.serializers = options, serializers
        self.has_own_code = _has_own_code(saver)
        self.inner = Inner(
            saver,
            lambda backend, own: backend.sealed_serde(own, partial(decrypted, cipher_of(own))),
            guard=_write_guard(saver) if self.has_own_code else None,
        )
        self.scope_keys = None
        if self.has_own_code or self.inner.backend.is_generic:
            from sealpoint.wrappers.scope import ScopeKeys

            self.scope_keys = ScopeKeys(self.inner)
        quirks = map(quirks_of, self.inner.leaves)
        self.after_decoding = {each.after_decoding for each in quirks if each.after_decoding}
        self.hidden_keys: dict[str, tuple[bool, float]] = {}
        """By searchable key, whether older rows lack it in cleartext, and until when that holds."""
        for each in self.inner.savers:
            backend_of(each).check_sealable(each)
        for leaf in self.inner.leaves if options.compact else ():
            _check_has_no_ttl(leaf)
        self.sealer = Sealer(options.keys, serializers.listed.settings.limits)
        self.opener = Opener(self.sealer, options.reads_unsealed)
        self.tenant_of = tenant_finder(options.keys)
        self.cache = CheckpointCache()
        self.witness = None
        if options.witness is not None:
            from sealpoint.wrappers.sealed.witness import Witness

            self.witness = Witness(options.witness, self.sealer)


def _has_own_code(saver: object) -> bool:
    """Tell whether a saver is a wrapper, or is not just a published class."""
    is_wrapper = len(holdings_of(saver, through_wrappers=True).stores) > 1
    return is_wrapper or library_class(type(saver)) is not type(saver)


def _write_guard(saver: object) -> "WriteGuard":
    from sealpoint.wrappers.sealed.write_guard import WriteGuard

    return WriteGuard(saver)


def _check_has_no_ttl(saver: object) -> None:
    if backend_of(saver).has_ttl(saver):
        raise ConfigError(
            f"compact=True cannot be used with the TTL of this {type(saver).__name__}: a "
            "checkpoint needs older ones, which would expire first",
            "Drop the TTL and run `sealpoint prune --older-than`, or leave compact off.",
        )
