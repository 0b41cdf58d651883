"""The parts of a sealed saver that last from one call to the next."""

from functools import partial

from sealpoint.backends.known import backend_of
from sealpoint.errors import ConfigError
from sealpoint.keys.provider import tenant_finder
from sealpoint.seal.checkpoints import Opener
from sealpoint.seal.record import Sealer
from sealpoint.wrappers.inner import Inner
from sealpoint.wrappers.options import SealOptions
from sealpoint.wrappers.policy import cipher_of, decrypted
from sealpoint.wrappers.saver import AnySaver
from sealpoint.wrappers.sealed.cache import CheckpointCache
from sealpoint.wrappers.sealed.witness import Witness
from sealpoint.wrappers.serializers import Serializers


class Parts:
    def __init__(self, saver: AnySaver, options: SealOptions, serializers: Serializers) -> None:
        self.options, self.serializers = options, serializers
        self.inner = Inner(
            saver,
            lambda backend, own: backend.sealed_serde(own, partial(decrypted, cipher_of(own))),
        )
        for each in self.inner.savers:
            backend_of(each).check_sealable(each)
        for leaf in self.inner.leaves if options.compact else ():
            _check_has_no_ttl(leaf)
        self.sealer = Sealer(options.keys, serializers.listed.settings.limits)
        self.opener = Opener(self.sealer, options.reads_unsealed)
        self.tenant_of = tenant_finder(options.keys)
        self.cache = CheckpointCache()
        self.witness = None if options.witness is None else Witness(options.witness, self.sealer)


def _check_has_no_ttl(saver: object) -> None:
    if backend_of(saver).has_ttl(saver):
        raise ConfigError(
            f"compact=True cannot be used with the TTL of this {type(saver).__name__}: a "
            "checkpoint needs older ones, which would expire first",
            "Drop the TTL and run `sealpoint prune --older-than`, or leave compact off.",
        )
