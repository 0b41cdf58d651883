"""Which serializer writes a value, and which may read it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.codec.settings import Settings
from sealpoint.codec.tags import PLAIN_JSON, SEALED
from sealpoint.errors import TamperError
from sealpoint.jsontext import load_plain
from sealpoint.seal.record import Record
from sealpoint.seal.rows import Encoded


class Serializers:
    """Those of a sealed saver or cache, for trusted, ordinary and unsealed records."""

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
        """Return the value of an authentic record, or of a row that was accepted without a seal."""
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
