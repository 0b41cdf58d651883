"""`SealedSaver`."""

import secrets
from collections.abc import Iterable
from typing import Any, Self

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from sealpoint.codec.serializer import JsonPlusSerializer
from sealpoint.errors import ConfigError
from sealpoint.keys.provider import KeyProvider, checked_provider
from sealpoint.wrappers.options import Protection, SealOptions, parse_seal_options
from sealpoint.wrappers.policy import standalone_settings
from sealpoint.wrappers.saver import AnySaver, SaverWrapper
from sealpoint.wrappers.sealed.operations import SealedOperations


class SealedSaver(SaverWrapper):
    """Encrypts and authenticates every record of a saver.

    `protect(graph, keys=...)` makes one, and derives the allowlist as well. On its own, it keeps
    the allowlist settings of the saver's serializer.

    The options are those of `protect`. Rows that `accept_unsealed` lets in are always read
    strictly.

    - `list(filter=...)` works on any key, by opening each row unless the key is `searchable`. After
      you add such a key, run `sealpoint rotate`. Until then a warning says that older rows lack it,
      and every row is opened. Only the oldest 200 rows without the key are checked for that, and
      none behind a wrapper.
    - Only `list(None)`, or a config that names a tenant, lists across threads. That leaves out bad
      rows, and logs them.
    - A subclass of the wrapped saver can look up any key of its caller's config. It finds only the
      identifiers among the config's items, since savers copy those into readable metadata.
    """

    # AgentCore's saver has these, and `DeferredCheckpointSaver` would store plain values by them.
    _withheld = frozenset({"put_with_writes", "aput_with_writes"})

    def __init__(
        self,
        saver: AnySaver,
        keys: KeyProvider,
        *,
        accept_unsealed: bool = False,
        searchable: Iterable[str] = (),
        compress: bool = False,
        compact: bool = False,
        witness: BaseStore | None = None,
        trust_sealed: bool = False,
        seal_writes: bool = True,
    ) -> None:
        if not isinstance(saver, BaseCheckpointSaver):
            raise ConfigError(
                f"SealedSaver takes a saver first, not this {type(saver).__name__}",
                "Write SealedSaver(saver, keys). A saver's from_conn_string() has to be entered "
                "with `with`.",
            )
        options = parse_seal_options(
            checked_provider(keys),
            accept_unsealed=accept_unsealed,
            searchable=searchable,
            compress=compress,
            compact=compact,
            witness=witness,
            trust_sealed=trust_sealed,
            seal_writes=seal_writes,
        )
        assert options is not None
        settings = standalone_settings(saver)
        original = saver.original if isinstance(saver, SaverWrapper) else saver
        self._seal(original, JsonPlusSerializer.from_settings(settings), options, False)

    @classmethod
    def using(
        cls,
        saver: AnySaver,
        serializer: JsonPlusSerializer,
        options: SealOptions,
        is_protected: bool = True,
    ) -> Self:
        sealed = cls.__new__(cls, saver)
        sealed._seal(saver, serializer, options, is_protected)
        return sealed

    def _seal(
        self,
        saver: AnySaver,
        serializer: JsonPlusSerializer,
        options: SealOptions,
        is_protected: bool,
    ) -> None:
        self._options = options
        operations = SealedOperations(saver, serializer, options, is_protected)
        self._attach(serializer, operations, Protection(serializer.settings, options, is_protected))

    def _with_serializer(self, serializer: JsonPlusSerializer) -> Self:
        return self.using(self.original, serializer, self._options, self.protection.is_protected)

    def rewired(self, serializer: JsonPlusSerializer) -> Self:
        return self.using(self.original, serializer, self._options)

    def __reduce__(self) -> tuple[Any, ...]:
        return SealedSaver.using, (
            self.original,
            self._serializer,
            self._options,
            self.protection.is_protected,
        )

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Return a version that is never repeated, since a value's row is bound to its version.

        Savers draw versions from `random`, which an application may seed.
        """
        version = self.original.get_next_version(current, channel)
        if self._operations.inner.backend.layout.has_value_rows and type(version) is str:
            count, dot, _ = version.partition(".")
            if dot and count.isdecimal():
                return f"{count}.0.{secrets.randbits(60):019}"
        return version
