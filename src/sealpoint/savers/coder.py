"""A saver's serializer, taken over: sealpoint's own, inside the saver's cipher if it had one."""

from dataclasses import dataclass, replace
from typing import Any, Self

from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from sealpoint.codec.serializer import JsonPlusSerializer, settings_of
from sealpoint.codec.settings import Settings
from sealpoint.errors import BlockedTypeError, ConfigError, CorruptDataError, SealpointError


@dataclass(frozen=True)
class Coder:
    serializer: JsonPlusSerializer
    cipher: CipherProtocol | None = None

    @classmethod
    def taken_from(cls, store: Any) -> Self:
        """What a saver or cache was set up with, on our serializer."""
        serde, cipher = store.serde, None
        if type(serde) is EncryptedSerializer:
            cipher, serde = serde.cipher, serde.serde
        settings = settings_of(serde)
        if settings is None:
            raise ConfigError(
                f"{type(store).__name__} has the serializer {type(serde).__name__}, which cannot "
                "take an allowlist",
                "Leave out its serde= argument, and store your own classes through "
                "codecs=[sealpoint.Codec(...)].",
            )
        return cls(JsonPlusSerializer.from_settings(replace(settings, on_blocked="raise")), cipher)

    @property
    def settings(self) -> Settings:
        return self.serializer.settings

    @property
    def serde(self) -> Any:
        """The same thing in LangGraph's terms."""
        return EncryptedSerializer(self.cipher, self.serializer) if self.cipher else self.serializer

    def with_settings(self, settings: Settings) -> Self:
        return replace(self, serializer=JsonPlusSerializer.from_settings(settings))

    def dumps(self, value: Any) -> tuple[str, bytes]:
        tag, data = self.serializer.dumps_quietly(value)
        if self.cipher is None:
            return tag, data
        name, encrypted = self.cipher.encrypt(data)
        return f"{tag}+{name}", encrypted

    def loads(self, tag: str, data: bytes) -> Any:
        return self.serializer.loads_typed(decrypted(self.cipher, tag, data))


def decrypted(cipher: CipherProtocol | None, tag: str, data: bytes) -> tuple[str, bytes]:
    """Undo LangGraph's `EncryptedSerializer`, if the record went through it."""
    if cipher is None or type(tag) is not str or "+" not in tag:
        return tag, data
    tag, _, name = tag.partition("+")
    try:
        return tag, cipher.decrypt(name, data)
    except Exception:
        raise CorruptDataError(
            "A record does not decrypt with the EncryptedSerializer's key",
            "Check the key (LANGGRAPH_AES_KEY). If it is right, the record is damaged.",
        ) from None


def one_error(errors: list[SealpointError], coder: Coder) -> SealpointError:
    """The error for a load that failed in several records: every blocked type, or the first."""
    blocked = [error for error in errors if isinstance(error, BlockedTypeError)]
    if len(blocked) < 2 or not any(error.types for error in blocked):
        return (blocked or errors)[0]
    merged = coder.serializer.registry.allowlist.refusal(
        [name for error in blocked for name in error.types],
        [call for error in blocked for call in error.calls],
    )
    first = blocked[0]
    merged.steps = first.steps
    return merged.locate(first.thread_id, first.checkpoint_id, first.channel)
