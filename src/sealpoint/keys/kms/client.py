"""What a KMS does for sealpoint, and how its failures are told."""

import re
from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, ClassVar

from sealpoint.errors import ConfigError, UnavailableError
from sealpoint.text import printable

TIMEOUT_SECONDS = 5


class Kms(ABC):
    URI: ClassVar[re.Pattern[str]]
    FORM: ClassVar[str]
    EXTRA: ClassVar[str]

    def __init__(self, uri: re.Match[str]) -> None:
        self._uri = uri

    @abstractmethod
    def wrap(self, secret: bytes, key_id: str) -> bytes:
        """Encrypt a secret, bound to its key's id."""

    @abstractmethod
    def unwrap(self, wrapped: bytes, key_id: str) -> bytes:
        """Undo `wrap`."""

    def _import(self, module: str) -> Any:
        try:
            return import_module(module)
        except ImportError:
            raise self._failure(
                f"{module.partition('.')[0]} is not installed",
                f"Install sealpoint with its [{self.EXTRA}] extra.",
            ) from None

    def _failure(self, cause: str, fix: str, *, is_outage: bool = False) -> ConfigError:
        kind = UnavailableError if is_outage else ConfigError
        cause = printable(" ".join(cause.split()), limit=500).rstrip(".")
        return kind(f"Cannot use the KMS key {printable(self._uri[0])}: {cause}", fix)
