"""The allowlist's gate: which function may build a record. Every load and scan asks here."""

from collections.abc import Callable
from typing import Any

from sealpoint.codec import carriers, inert, wire
from sealpoint.codec.events import emit, logger
from sealpoint.codec.kinds.base import Kind, Malformed, malformed
from sealpoint.codec.kinds.libraries import MARKERS
from sealpoint.codec.objects.base import ObjectKind
from sealpoint.codec.objects.stamps import is_stamped
from sealpoint.codec.registry import NotFound, Registry
from sealpoint.errors import RestoreError
from sealpoint.policy.allowed import allow_line, preferred
from sealpoint.policy.names import TypeName, spell, without_arguments
from sealpoint.policy.safe import SAFE_NAMES
from sealpoint.policy.suspicion import is_never_rebuilt

Reader = Callable[[Any], Any]
_MARKER_READERS = {kind.code: kind.read for kind in MARKERS} | {wire.AS_IT_IS: lambda it: it}
_MOST_READERS = 10_000


class Gate:
    """Decides, from a record's code and name alone, whether and how it is built."""

    def __init__(self, registry: Registry, *, logs: bool = True) -> None:
        self.registry = registry
        self._logs = logs
        self.readers: dict[tuple[int, str, str], Reader] = {}
        """The answers that hold for every record of a code and a name."""

    def unwrapped(self, code: int, record: Any) -> tuple[int, Any, bool]:
        """Return the code and record to build, and whether they are an object's plain value."""
        carrier = carriers.opened(code, record)
        if carrier is None:
            is_data = self._is_only_data(code, record)
            return (wire.AS_IT_IS, record[2], True) if is_data else (code, record, False)
        if whole := carrier.whole:
            name = whole[1][0], whole[1][1]
            if self._can_build(name) and all(map(self._can_build, inert.other_names_in(*whole))):
                return *whole, False
            self._on_flattening(name)
        return *carrier.plain, True

    def _on_flattening(self, name: TypeName) -> None:
        if self._logs and self.registry.first_time(("flattened", name)):
            logger.warning(
                "Returning plain data for %s, which is not allowed or not imported.", spell(name)
            )

    def _is_only_data(self, code: int, record: Any) -> bool:
        """Return whether stock wrote it for a class that nobody could allow, like a query's row."""
        if code not in wire.FIELD_CODES or type(record) is not list or len(record) not in (3, 4):
            return False
        name = inert.name_in(code, record)
        return bool(
            name
            and not is_stamped(record)
            and is_never_rebuilt(name)
            and not self.registry.allowlist.lists(name)
        )

    def _can_build(self, name: TypeName) -> bool:
        try:
            return self.registry.admits(name) and bool(self.registry.candidates(name))
        except NotFound:
            return False

    def reader(self, code: int, record: Any, *, is_carried: bool = False) -> Reader:
        """Return the function that builds a record. Raises, having built nothing, if none may."""
        registry = self.registry
        name = inert.name_in(code, record)
        if name is None:
            return _MARKER_READERS[code]
        if method := inert.foreign_method(code, record):
            raise registry.allowlist.refusal([], [(*name, method)])
        # An enforcing load would not block a carrier, so there is nothing to report of one.
        is_unreported = is_carried and registry.builds_everything
        if not is_unreported and (read := self._known_reader(code, name, record)):
            return read
        target, is_certain = self._target(name, record)
        read = self._reader_for(target, name, code, record)
        if is_unreported:
            return read
        if registry.builds_everything:
            read = self._reporting(read, code)
        if is_certain:
            self._remember(code, name, read)
        return read

    def _known_reader(self, code: int, name: TypeName, record: Any) -> Reader | None:
        """Return an earlier answer, unless this record could get another."""
        may_need_stamp = self.registry.trusts and code in wire.FIELD_CODES
        if code == wire.METHOD or (may_need_stamp and not is_stamped(record)):
            return None
        return self.readers.get((code, *name))

    def _remember(self, code: int, name: TypeName, read: Reader) -> None:
        # An envelope's method has to be checked each time, and an array's record has no name.
        # A carrier's title would be found here before the carrier was opened.
        if code <= wire.PYDANTIC_V2 and "[=" not in name[1] and len(self.readers) < _MOST_READERS:
            self.readers[code, name[0], name[1]] = read

    def kind(self, name: TypeName, record: Any) -> Kind | None:
        """Return the plan for the class that an allowed name stands for."""
        target = self._target(name, record)[0]
        return self.registry.kind_of(target) if isinstance(target, type) else None

    def _target(self, name: TypeName, record: Any) -> tuple[Any, bool]:
        """Return an allowed name's class, and whether the name alone decided it."""
        found = self.registry.candidates(name)
        if target := preferred(found, without_arguments(name)):
            return target, True
        # Stock stores `Lamp.Mode` and `Fan.Mode` alike, so only the payload can tell them apart.
        kinds = map(self.registry.kind_of, found)
        fitting = [kind.cls for kind in kinds if kind and kind.recognises(record[2])]
        if len(fitting) != 1:
            raise self.registry.ambiguous(name)
        return fitting[0], False

    def _reader_for(self, target: Any, name: TypeName, code: int, record: Any) -> Reader:
        """Return the way to build a class from records of a code. Raises if it has none."""
        registry = self.registry
        kind = registry.kind_of(target) if isinstance(target, type) else None
        if code == wire.METHOD and record[3:] == wire.CODEC_MARK and not (kind and kind.is_codec):
            raise RestoreError(
                f"A {spell(name)} was stored through a Codec", "Pass that Codec in codecs=."
            )
        if not (registry.builds_everything or registry.allowlist.lists(name)):
            return self._trusted_reader(kind, name, code, record)
        if kind and (read := kind.reader(code)):
            return read
        if read := self._constructor_reader(target, kind, name, code):
            return read
        if code == wire.METHOD:
            raise registry.allowlist.refusal([], [(*name, record[3])])
        raise malformed(name) if isinstance(target, type) else registry.allowlist.refusal([name])

    def _trusted_reader(self, kind: Kind | None, name: TypeName, code: int, record: Any) -> Reader:
        """Return the reader of an unlisted class under `trust_sealed`: for our own records only."""
        read = kind.reader(code) if kind and code in (kind.code, wire.CARRIED) else None
        if read is None:
            raise self.registry.allowlist.refusal([name])
        if code == wire.CARRIED or not isinstance(kind, ObjectKind):
            return read
        if not is_stamped(record):
            raise malformed(name)
        return _stamped(read)

    def _constructor_reader(
        self, target: Any, kind: Kind | None, name: TypeName, code: int
    ) -> Reader | None:
        """Return a reader that calls the target, as stock would; None if it may not be called."""
        from sealpoint.codec.kinds.constructors import constructor_reader

        is_class = isinstance(target, type)
        # Stock builds nothing from JSON unless it is told to, so no function is called for it.
        is_open = self.registry.builds_everything and (is_class or code != wire.JSON_ENVELOPE)
        is_plain_class = is_class and not (kind or issubclass(target, BaseException))
        if name in SAFE_NAMES or not (is_open or is_plain_class):
            return None
        return constructor_reader(target, code, strict=not is_open)

    def _reporting(self, read: Reader, code: int) -> Reader:
        """Tell the listeners, and once the log, of each type that strict mode would block."""
        registry = self.registry

        def report_and_read(record: Any) -> Any:
            if code == wire.NUMPY_ARRAY:
                return read(record)
            for name in (record[0], record[1]), *inert.other_names_in(code, record):
                if registry.allowlist.lists(name):
                    continue
                emit("msgpack_unregistered_allowed", name)
                if registry.first_time(("rebuilt", name)):
                    logger.warning(
                        "Rebuilding %s, which is not on the allowlist and would be blocked when it "
                        "is enforced. If it is your application's class, add %s.",
                        spell(name),
                        allow_line([without_arguments(name)]),
                    )
            return read(record)

        return report_and_read


def _stamped(read: Reader) -> Reader:
    """Return a reader that refuses stock's records, which would run the class's constructor."""

    def read_stamped(record: Any) -> Any:
        if not is_stamped(record):
            raise Malformed
        return read(record)

    return read_stamped
