"""Key management services, named by Tink's URIs. A KMS wraps keys, and never sees a record."""

from sealpoint.errors import ConfigError
from sealpoint.keys.kms.aws import AwsKms
from sealpoint.keys.kms.client import Kms
from sealpoint.keys.kms.vault import VaultTransit

_SERVICES: tuple[type[Kms], ...] = (AwsKms, VaultTransit)


def connect(uri: str) -> Kms:
    """Return a client for this URI. Nothing is imported or contacted until it is used."""
    for service in _SERVICES:
        if isinstance(uri, str) and (parts := service.URI.fullmatch(uri)):
            return service(parts)
    # Not quoted: it may hold a token.
    raise ConfigError(
        "The KMS key's URI has no form that sealpoint knows",
        f"Write {' or '.join(service.FORM for service in _SERVICES)}.",
    )
