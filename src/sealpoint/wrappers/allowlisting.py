"""The serializer that a saver or a cache is given where its rows have no seal."""

from typing import Any

from langgraph.checkpoint.serde.base import CipherProtocol

from sealpoint.backends.opaque import Wrapped
from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.seal.rows import Encoded
from sealpoint.wrappers.policy import decrypted


class AllowlistingSerde:
    """Applies the allowlist, inside the saver's own cipher if it has one."""

    def __init__(self, serializer: JsonPlusSerializer, cipher: CipherProtocol | None) -> None:
        self._serializer, self._cipher = serializer, cipher

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        tag, data = self._serializer.dumps_quietly(obj.value if type(obj) is Wrapped else obj)
        if self._cipher is None:
            return tag, data
        name, encrypted = self._cipher.encrypt(data)
        return f"{tag}+{name}", encrypted

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if self._cipher is not None:
            data = decrypted(self._cipher, Encoded(*data))
        return self._serializer.loads_typed(data)
