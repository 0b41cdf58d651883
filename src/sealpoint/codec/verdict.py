"""The one verdict on a record: which function may build it. Loads and scans both ask here."""

from collections.abc import Callable
from typing import Any

from sealpoint.codec import carriers, inert, wire
from sealpoint.codec.events import emit, logger
from sealpoint.codec.kinds.base import Kind, Malformed, malformed
from sealpoint.codec.kinds.custom import CODEC_MARK, CodecKind, constructor_reader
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


class Judge:
    def __init__(self, registry: Registry, *, logs: bool = True) -> None:
        self.registry = registry
        self._logs = logs
        self.readers: dict[tuple[int, str, str], Reader] = {}
        """The verdicts that hold for every record of a code and a name."""

    def unwrapped(self, code: int, record: Any) -> tuple[int, Any, bool]:
        """The record to build, and if that is a carrier's plain value in place of its object."""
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
        """Whether it is stock's record of a class that nobody could allow, like a query's row."""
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
        """The function that builds a record. Raises, having built nothing, if none may."""
        name = inert.name_in(code, record)
        if name is None:
            return _MARKER_READERS[code]
        if method := inert.foreign_method(code, record):
            raise self.registry.allowlist.refusal([], [(*name, method)])
        # What a method's record may say varies, and a carrier's class is not to be reported.
        is_usual = code != wire.METHOD and not (is_carried and self.registry.builds_everything)
        is_usual &= not self.registry.trusts or code not in wire.FIELD_CODES or is_stamped(record)
        if is_usual and (read := self.readers.get((code, *name))):
            return read
        target, is_certain = self._target(name, record)
        read = self._reader_for(target, name, code, record)
        if self.registry.builds_everything:
            if is_carried:  # An enforcing load would not block it, so there is nothing to report.
                return read
            read = self._reporting(read, code)
        # An envelope's method is checked above, and an array's record has no name to look up.
        # A carrier's title would be found here before the carrier was opened.
        is_lasting = is_certain and code <= wire.PYDANTIC_V2 and "[=" not in name[1]
        if is_lasting and len(self.readers) < _MOST_READERS:
            self.readers[code, name[0], name[1]] = read
        return read

    def kind(self, name: TypeName, record: Any) -> Kind | None:
        target = self._target(name, record)[0]
        return self.registry.kind_of(target) if isinstance(target, type) else None

    def _target(self, name: TypeName, record: Any) -> tuple[Any, bool]:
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
        kind = self.registry.kind_of(target) if isinstance(target, type) else None
        if code == wire.METHOD and record[3:] == CODEC_MARK and not isinstance(kind, CodecKind):
            raise RestoreError(
                f"A {spell(name)} was stored through a Codec", "Pass that Codec in codecs=."
            )
        registry = self.registry
        is_trusted = not (registry.builds_everything or registry.allowlist.lists(name))
        if is_trusted and not (kind and code in (kind.code, wire.CARRIED)):
            raise registry.allowlist.refusal([name])
        if kind and (read := kind.reader(code)):
            if not (is_trusted and isinstance(kind, ObjectKind) and code == kind.code):
                return read
            if not is_stamped(record):
                raise malformed(name)
            return _stamped(read)
        is_class = isinstance(target, type)
        # Stock builds nothing from JSON unless it is told to, so no function is called for it.
        is_open = registry.builds_everything and (is_class or code != wire.JSON_ENVELOPE)
        is_plain_class = is_class and not (kind or issubclass(target, BaseException))
        can_call = (is_open or is_plain_class) and name not in SAFE_NAMES
        if can_call and (read := constructor_reader(target, code, strict=not is_open)):
            return read
        if code == wire.METHOD:
            raise registry.allowlist.refusal([], [(*name, record[3])])
        raise malformed(name) if is_class else registry.allowlist.refusal([name])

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
    """A trusted class is never built by its constructor, as it would be from stock's record."""

    def read_stamped(record: Any) -> Any:
        if not is_stamped(record):
            raise Malformed
        return read(record)

    return read_stamped
