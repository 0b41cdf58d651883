"""Which serializer writes a value, and which may read it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langgraph.checkpoint.serde.base import CipherProtocol

from sealpoint.backends.opaque import Wrapped
from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.codec.settings import Settings
from sealpoint.codec.tags import PLAIN_JSON, SEALED
from sealpoint.errors import TamperError
from sealpoint.jsontext import load_plain
from sealpoint.seal.record import Record
from sealpoint.seal.rows import Encoded
from sealpoint.wrappers.policy import decrypted


class AllowlistingSerde:
    """Stands in for a saver's serializer where rows have no seal. It keeps the saver's cipher."""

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


class Serializers:
    """For a sealed saver or cache, whose records are of three sorts."""

    def __init__(self, listed: JsonPlusSerializer, *, trust_sealed: bool, is_protected: bool):
        settings = listed.settings

        def variant(other: Settings) -> JsonPlusSerializer:
            return listed if other == settings else JsonPlusSerializer.from_settings(other)

        self.listed = listed
        # What was loaded without enforcing may have been planted, so it earns no trust.
        self.trusts = trust_sealed and not settings.builds_everything
        self.writing = variant(replace(settings, trusts=True)) if self.trusts else listed
        # An unsealed row is anyone's, so it is read strictly even if sealed ones need not be.
        self.for_unsealed = listed if is_protected else variant(settings.strict())
        self._dumps: Callable[[Any], tuple[str, bytes]] = self.writing.dumps_quietly

    def encode(self, value: Any) -> Encoded:
        return Encoded(*self._dumps(value))

    def decode(self, content: Any) -> Any:
        """The value of an authentic record, or of a cell that was accepted without a seal."""
        if type(content) is Record:
            if content.body.tag == PLAIN_JSON:
                return load_plain(content.body.data)
            return (self.writing if content.header.trusted else self.listed).loads_typed(
                content.body
            )
        if type(content) is Encoded:
            if content.tag == SEALED:
                raise TamperError("A sealed value sits in a checkpoint that has lost its seal")
            return self.for_unsealed.loads_typed(content)
        if type(content) is list and content and type(content[0]) is Encoded:
            return list(map(self.decode, content))
        return content  # The saver has parsed it.
