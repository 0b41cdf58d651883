"""The `serde` of a sealed saver, which applications use for data of their own."""

from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.serde.base import CipherProtocol

from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.codec.tags import SEALED
from sealpoint.errors import CorruptDataError, TenantError
from sealpoint.keys.keyring import Key
from sealpoint.keys.provider import is_gone, root_of, tenant_finder
from sealpoint.seal import locations
from sealpoint.seal.headers import Header
from sealpoint.seal.record import Sealer
from sealpoint.seal.rows import Encoded
from sealpoint.wrappers.options import SealOptions
from sealpoint.wrappers.policy import OwnEncryptedSerializer


class SealedSerde(OwnEncryptedSerializer):
    """Encrypts what it dumps. It also loads plain data, since earlier releases wrote that."""

    def __init__(
        self, serializer: JsonPlusSerializer, options: SealOptions, earlier: CipherProtocol | None
    ) -> None:
        """`earlier` is the cipher of the saver's own `EncryptedSerializer`, if it has one."""
        super().__init__(
            _Cipher(Sealer(options.keys, serializer.settings.limits), earlier), serializer
        )
        self._seals, self._earlier = options.seal_writes, earlier

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        tag, data = self.serde.dumps_typed(obj)
        if (cipher := self.cipher if self._seals else self._earlier) is None:
            return tag, data
        name, encrypted = cipher.encrypt(data)
        return f"{tag}+{name}", encrypted


class _Cipher:
    def __init__(self, sealer: Sealer, earlier: CipherProtocol | None) -> None:
        self._sealer, self._earlier = sealer, earlier

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        body = Encoded("bytes", plaintext)
        return self._sealer.seal(self._writing_key(), locations.OF_SERDE, Header(), body)

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        if ciphername == SEALED:
            return self._sealer.open(locations.OF_SERDE, bytes(ciphertext), Header).body.data
        if self._earlier is None:
            raise CorruptDataError("A record is encrypted with a cipher that the saver lacks")
        return self._earlier.decrypt(ciphername, ciphertext)

    def _writing_key(self) -> Key:
        """Return the key of the running graph's tenant, so that an erasure reaches this data."""
        keys, config = self._sealer.keys, var_child_runnable_config.get()
        tenant_of = tenant_finder(keys)
        tenant = tenant_of(config) if tenant_of and config else None
        if tenant is None:
            return (root_of(keys) or keys).writing_key(None)
        if is_gone(keys, tenant):
            raise TenantError("The tenant of this run was erased, so it has no key to seal with")
        return keys.writing_key(tenant)
