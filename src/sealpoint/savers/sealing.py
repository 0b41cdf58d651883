"""The options of sealing, and opening one record under them. Savers and caches share this."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sealpoint.codec.tags import SEALED
from sealpoint.codec.wire import unpack_flat
from sealpoint.errors import ConfigError, TamperError, UnsealedError
from sealpoint.keys.keyring import Keyring
from sealpoint.savers.coder import Coder
from sealpoint.savers.opaque import GATHERED, Raw
from sealpoint.seal.layout import PLAIN_JSON, load_plain
from sealpoint.seal.places import Place
from sealpoint.seal.sealer import Contents, Sealer


@dataclass(frozen=True)
class SealOptions:
    keys: Keyring
    accept_unsealed: bool = False
    searchable: frozenset[str] = field(default_factory=frozenset)
    compress: bool = False

    def __post_init__(self) -> None:
        # A string from the environment, such as "false", would count as true.
        if type(self.accept_unsealed) is not bool or type(self.compress) is not bool:
            raise ConfigError("accept_unsealed and compress must be True or False")


def parse_searchable(keys: object) -> frozenset[str]:
    names = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [None]
    if not all(isinstance(name, str) for name in names):
        raise ConfigError("searchable takes a list of metadata keys", 'Write searchable=["key"].')
    return frozenset(map(str, names))


class Piece(NamedTuple):
    """An encoded value that has been authenticated, or accepted without a seal."""

    tag: str
    data: bytes
    facts: dict[str, Any] | None
    """None if it had no seal."""


class Sealing:
    def __init__(self, options: SealOptions, coder: Coder, *, is_protected: bool) -> None:
        self.options = options
        self.is_protected = is_protected
        self.coder = coder
        self.sealer = Sealer(options.keys, compress=options.compress, limits=coder.settings.limits)
        # An unsealed row is anyone's, so it is read strictly even if sealed ones need not be.
        is_lax = not is_protected and coder.settings != coder.settings.strict()
        self._for_unsealed = coder.with_settings(coder.settings.strict()) if is_lax else coder

    def seal_value(self, place: Place, value: Any, facts: dict[str, Any]) -> Raw:
        tag, data = self.coder.serializer.dumps_quietly(value)
        return Raw(SEALED, self.sealer.seal(place, Contents(tag, data, facts)))

    def open(self, place: Place, raw: object) -> Piece:
        if type(raw) is not Raw:
            raise TamperError("A value was planted in the readable part of a sealed record")
        if raw.tag == SEALED:
            return Piece(*self.sealer.open(place, raw.data))
        return self.accept(raw)

    def accept(self, raw: Raw) -> Piece:
        if not self.options.accept_unsealed:
            raise UnsealedError
        return Piece(raw.tag, raw.data, None)

    def load(self, piece: Piece) -> Any:
        if piece.facts is not None:
            if piece.tag == PLAIN_JSON:
                return load_plain(piece.data)
            return self.coder.serializer.loads_typed((piece.tag, piece.data))
        if piece.tag == GATHERED:
            return [self._for_unsealed.loads(*send) for send in unpack_flat(piece.data)]
        if piece.tag == SEALED:
            raise TamperError("A sealed value sits in a checkpoint that has lost its seal")
        return self._for_unsealed.loads(piece.tag, piece.data)
