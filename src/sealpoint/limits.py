"""Caps on what one stored record may cost."""

from dataclasses import dataclass, fields

from sealpoint.errors import ConfigError, LimitError

_MIB = 1024 * 1024


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Caps that hold when a record is read, and so also when it is written."""

    max_bytes: int = 256 * _MIB
    """The size of one encoded record."""
    max_depth: int = 4096
    """Lists, dicts and objects inside one another, counted through nested records."""
    max_record_depth: int = 400
    """Extension records (objects, tuples, sets) inside one another."""
    max_decompressed_bytes: int = 256 * _MIB
    """The size of a compressed record once it is expanded."""
    max_pattern_length: int = 10_000
    """The characters in a compiled regular expression."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) is not int or value < 1:
                raise ConfigError(f"Limits.{field.name} must be a positive integer")

    def exceeded(self, name: str, what: str) -> LimitError:
        return LimitError(
            f"{what} is over Limits.{name} ({getattr(self, name):,})",
            f"If your application does store such values, pass limits=Limits({name}=...) "
            "with a higher figure.",
        )


DEFAULT_LIMITS = Limits()
