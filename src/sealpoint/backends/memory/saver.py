"""How `InMemorySaver` stores things."""

from collections.abc import Callable, Mapping
from typing import Any

from langgraph.checkpoint.memory import PersistentDict

from sealpoint.backends.base import Backend
from sealpoint.backends.opaque import OpaqueSerde, plain
from sealpoint.errors import ConfigError
from sealpoint.seal.rows import Encoded, ValueLayout


class _Serde(OpaqueSerde):
    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Decode plain data, since the saver reads a checkpoint's versions before it returns."""
        return plain(super().loads_typed(data))


class MemoryBackend(Backend):
    savers = ("langgraph.checkpoint.memory.InMemorySaver",)
    layout = ValueLayout.ROWS
    lists_by_id = False
    echoes_config = True
    filters_metadata = False

    def check_protectable(self, saver: Any) -> None:
        if isinstance(getattr(saver, "storage", None), PersistentDict):
            raise ConfigError(
                f"This {type(saver).__name__} keeps its data in pickle files, which no serializer "
                "guards",
                "Use a saver that keeps it in a database.",
            )

    def sealed_serde(self, own: Any, decrypt: Callable[[Encoded], Encoded]) -> OpaqueSerde:
        return _Serde(decrypt)

    def matches(self, metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
        return all(metadata.get(key) == value for key, value in wanted.items())


MEMORY = MemoryBackend()
