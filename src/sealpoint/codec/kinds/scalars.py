"""Text, numbers, identifiers, addresses, paths and patterns."""

import re
import sys
import unicodedata  # noqa: F401  A stored pattern with \N{...} would import it otherwise.
import uuid
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import ormsgpack

from sealpoint.codec.kinds.base import Form, Malformed, expect, expect_each, initialised
from sealpoint.codec.wire import POSITIONAL, SINGLE_ARG
from sealpoint.errors import EncodeError, RestoreError
from sealpoint.limits import Limits
from sealpoint.policy.safe import ADDRESSES, PATHS
from sealpoint.text import is_utf8

_HEX_INTEGER = re.compile(r"-?0x[0-9a-f]+")
# Reducing a fraction takes quadratic time.
_FRACTION_BITS = 2**16
_PATTERN_FLAGS = re.ASCII | re.IGNORECASE | re.LOCALE | re.MULTILINE | re.DOTALL | re.VERBOSE | re.U
_set_number, _set_safety = (vars(uuid.UUID)[slot].__set__ for slot in ("int", "is_safe"))
_UNKNOWN_SAFETY = uuid.SafeUUID.unknown


def _dump_text(text: str) -> tuple[Any, ...]:
    plain = str.__str__(text)
    if is_utf8(plain):
        return (plain,)
    return plain.encode("utf-8", "replace").decode(), plain.encode("utf-8", "surrogatepass")


def _load_text(cls: type[str], text: str, exact: bytes | None = None) -> str:
    if exact is not None:
        text = expect(exact, bytes).decode("utf-8", "surrogatepass")
    return str.__new__(cls, text)


def _dump_integer(number: int) -> tuple[Any, ...]:
    plain = int.__int__(number)
    return (plain if plain.bit_length() < 64 else [hex(plain), 16],)


def _load_integer(cls: type[int], stored: int | list[Any]) -> int:
    match stored:
        case int():
            return int.__new__(cls, stored)
        case [str(digits), 16] if _HEX_INTEGER.fullmatch(digits):
            return int.__new__(cls, digits, 16)
    raise Malformed


def _dump_fraction(fraction: Fraction) -> tuple[Any, ...]:
    parts = [fraction.numerator, fraction.denominator]
    if max(part.bit_length() for part in parts) > _FRACTION_BITS:
        raise EncodeError(
            f"A Fraction has more than {_FRACTION_BITS} bits", "Store its two integers instead."
        )
    return (parts,)


def _load_fraction(cls: type[Fraction], parts: list[int]) -> Fraction:
    numerator, denominator = expect_each(parts, int)
    if max(numerator.bit_length(), denominator.bit_length()) > _FRACTION_BITS:
        raise Malformed
    return Fraction.__new__(cls, numerator, denominator)


def _load_decimal(cls: type[Decimal], text: str) -> Decimal:
    return Decimal(text) if cls is Decimal else Decimal.__new__(cls, text)


def _load_complex(cls: type[complex], parts: list[float]) -> complex:
    real, imaginary = expect_each(parts, float)
    return complex.__new__(cls, real, imaginary)


def _load_uuid(cls: type[uuid.UUID], digits: str) -> uuid.UUID:
    if len(digits) != 32 or len(raw := bytes.fromhex(digits)) != 16:
        raise Malformed
    # What `UUID.__init__` ends by doing, at a third of its cost.
    obj = object.__new__(cls)
    _set_number(obj, int.from_bytes(raw))
    _set_safety(obj, _UNKNOWN_SAFETY)
    return obj


def _load_path(base: Any, cls: type, parts: list[str]) -> Any:
    expect_each(parts, str)
    try:
        path = base.__new__(cls, *parts)
    except NotImplementedError:
        raise RestoreError(
            f"A {cls.__name__} cannot be made on this operating system",
            "Resume on the system that wrote it, and keep pure paths in state.",
        ) from None
    if sys.version_info >= (3, 12):
        base.__init__(path, *parts)
    return path


def _bytes_from_json(args: list[Any], _kwargs: dict[str, Any]) -> bytes:
    (digits,) = args
    return bytes.fromhex(digits)


def byte_array_record(data: bytearray) -> ormsgpack.Ext:
    return ormsgpack.Ext(SINGLE_ARG, ormsgpack.packb(["builtins", "bytearray", data]))


def pattern_form(limits: Limits) -> Form:
    def checked(source: str | bytes, flags: int) -> list[Any]:
        if len(source) > limits.max_pattern_length:
            raise limits.exceeded("max_pattern_length", "A regular expression")
        return [source, flags]

    def load(_cls: type, arguments: list[Any]) -> re.Pattern[Any]:
        source, flags = arguments
        if expect(flags, int) & ~int(_PATTERN_FLAGS):
            raise Malformed
        try:
            return re.compile(*checked(expect(source, str, bytes), flags))
        except Warning:  # Under -W error, a pattern that Python has deprecated.
            raise Malformed from None

    def dump(pattern: re.Pattern[Any]) -> tuple[Any, ...]:
        return (checked(pattern.pattern, pattern.flags & int(_PATTERN_FLAGS)),)

    return Form(POSITIONAL, list, dump, load)


FORMS: dict[type, Form] = {
    str: Form(SINGLE_ARG, str, _dump_text, _load_text, flattened=True),
    int: Form(POSITIONAL, (int, list), _dump_integer, _load_integer, flattened=True),
    float: Form(SINGLE_ARG, float, lambda x: (float.__float__(x),), float.__new__, flattened=True),
    bytes: Form(
        SINGLE_ARG,
        bytes,
        lambda data: (bytes(memoryview(data)),),
        lambda cls, data: bytes.__new__(cls, data),
        from_json=_bytes_from_json,
        flattened=True,
    ),
    bytearray: Form(
        SINGLE_ARG,
        bytes,
        lambda data: (bytes(memoryview(data)),),
        lambda cls, data: initialised(bytearray, cls, data),
        from_json=_bytes_from_json,
        flattened=True,
    ),
    complex: Form(POSITIONAL, list, lambda z: ([z.real, z.imag],), _load_complex),
    Fraction: Form(POSITIONAL, list, _dump_fraction, _load_fraction),
    Decimal: Form(SINGLE_ARG, str, lambda x: (Decimal.__str__(x),), _load_decimal),
    uuid.UUID: Form(SINGLE_ARG, str, lambda value: (f"{value.int:032x}",), _load_uuid),
    **{
        base: Form(
            SINGLE_ARG,
            str,
            partial(lambda base, address: (base.__str__(address),), base),
            partial(lambda base, cls, text: initialised(base, cls, text), base),
        )
        for base in ADDRESSES
    },
    **{
        base: Form(POSITIONAL, list, lambda path: (list(path.parts),), partial(_load_path, base))
        for base in PATHS
    },
}
