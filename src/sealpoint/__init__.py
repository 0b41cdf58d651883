"""Strict, exact and sealed checkpoints for LangGraph."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sealpoint.errors import (
    BlockedTypeError,
    ConfigError,
    CorruptDataError,
    DroppedFieldWarning,
    EncodeError,
    InexactValueWarning,
    LimitError,
    ProtectionWarning,
    RestoreError,
    RollbackError,
    SealpointError,
    SealpointWarning,
    TamperError,
    TenantError,
    UnavailableError,
    UnknownKeyError,
    UnlistedTypeWarning,
    UnsealedError,
)
from sealpoint.limits import Limits
from sealpoint.policy.names import read_allowlist

if TYPE_CHECKING:
    from sealpoint.admin.commands.check.command import check
    from sealpoint.admin.commands.check.report import CheckReport
    from sealpoint.admin.commands.prune.command import PruneReport, prune
    from sealpoint.admin.commands.repair.command import RepairReport, repair
    from sealpoint.admin.commands.scan import scan
    from sealpoint.admin.commands.verify import verify
    from sealpoint.admin.reports import ScanReport, VerifyReport
    from sealpoint.codec.kinds.custom import Codec
    from sealpoint.codec.serializer import JsonPlusSerializer
    from sealpoint.keys.keyfile import KeyFile
    from sealpoint.keys.keyring import Keyring
    from sealpoint.keys.provider import KeyProvider
    from sealpoint.keys.tenants.provider import TenantKeys
    from sealpoint.protection.graphs import allowlist, protect
    from sealpoint.protection.server.saver import protect_saver
    from sealpoint.wrappers.sealed.saver import SealedSaver
    from sealpoint.wrappers.store import SealedStore

    __version__: str

__all__ = [
    "BlockedTypeError",
    "CheckReport",
    "Codec",
    "ConfigError",
    "CorruptDataError",
    "DroppedFieldWarning",
    "EncodeError",
    "InexactValueWarning",
    "JsonPlusSerializer",
    "KeyFile",
    "KeyProvider",
    "Keyring",
    "LimitError",
    "Limits",
    "ProtectionWarning",
    "PruneReport",
    "RepairReport",
    "RestoreError",
    "RollbackError",
    "ScanReport",
    "SealedSaver",
    "SealedStore",
    "SealpointError",
    "SealpointWarning",
    "TamperError",
    "TenantError",
    "TenantKeys",
    "UnavailableError",
    "UnknownKeyError",
    "UnlistedTypeWarning",
    "UnsealedError",
    "VerifyReport",
    "allowlist",
    "check",
    "protect",
    "protect_saver",
    "prune",
    "read_allowlist",
    "repair",
    "scan",
    "verify",
]

# Imported on first use: LangGraph takes a second to load, and `sealpoint --help` needs none of it.
_LAZY = {
    "CheckReport": "admin.commands.check.report",
    "Codec": "codec.kinds.custom",
    "JsonPlusSerializer": "codec.serializer",
    "KeyFile": "keys.keyfile",
    "KeyProvider": "keys.provider",
    "Keyring": "keys.keyring",
    "PruneReport": "admin.commands.prune.command",
    "RepairReport": "admin.commands.repair.command",
    "ScanReport": "admin.reports",
    "SealedSaver": "wrappers.sealed.saver",
    "SealedStore": "wrappers.store",
    "TenantKeys": "keys.tenants.provider",
    "VerifyReport": "admin.reports",
    "allowlist": "protection.graphs",
    "check": "admin.commands.check.command",
    "protect": "protection.graphs",
    "protect_saver": "protection.server.saver",
    "prune": "admin.commands.prune.command",
    "repair": "admin.commands.repair.command",
    "scan": "admin.commands.scan",
    "verify": "admin.commands.verify",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("sealpoint")
        if name not in _LAZY:
            raise AttributeError(f"module 'sealpoint' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"sealpoint.{_LAZY[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
