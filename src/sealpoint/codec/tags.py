"""The type tags that savers store beside a record's bytes."""

from sealpoint.errors import BlockedTypeError, ConfigError, CorruptDataError, SealpointError

SEALED = "sealpoint"
PLAIN_JSON = "plain"
"""Never stored: stands for JSON without envelopes, as SQL savers keep checkpoints and metadata."""


def unreadable(tag: object) -> SealpointError:
    """Return the error for a tag that cannot be loaded. An unknown tag is not quoted."""
    if tag == "pickle":
        return BlockedTypeError(
            "The store holds a pickle, which can name any type and is not loaded",
            "If your application wrote it, load the thread in a process that you trust, and store "
            "the value again through a Codec. Otherwise treat the store as compromised.",
            calls=[("pickle", "Unpickler", "load")],
        )
    if tag == SEALED:
        return ConfigError("The store is sealed", "Pass keys=sealpoint.Keyring.from_env().")
    if isinstance(tag, str) and "+" in tag:
        return ConfigError(
            "A record was written through LangGraph's EncryptedSerializer",
            "Give the saver that serializer, or set LANGGRAPH_AES_KEY for the command line.",
        )
    return CorruptDataError("A stored record has a type tag that no encoder writes")
