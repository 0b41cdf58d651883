"""HashiCorp Vault's transit engine, through hvac, which finds the token in its usual places."""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from sealpoint.keys.kms.client import TIMEOUT_SECONDS, Kms

_CHECK_KEY = "Check the URI's mount and key name."
_BY_ERROR = {
    "Forbidden": (
        "access is denied",
        "Check VAULT_TOKEN. It needs `update` on the key's decrypt path, and on its encrypt path "
        "to change the key file.",
    ),
    "InvalidPath": ("it does not exist", _CHECK_KEY),
    "InvalidRequest": (
        "Vault refused",
        "Check that the key exists, that it is an AES-GCM or ChaCha20 key without derivation, "
        "its min_decryption_version, and that the key file is unchanged.",
    ),
    "VaultDown": ("Vault is sealed or down", "Unseal it."),
}
_OUTAGES = ("VaultDown", "RateLimitExceeded", "InternalServerError", "BadGateway")
_OTHERWISE = "Vault failed", "Check the server, and try again."


class VaultTransit(Kms):
    URI = re.compile(
        r"hcvault://(?P<host>([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?)?"
        r"/(?P<mount>(\w[\w.-]*/)+)keys/(?P<name>\w[\w.-]*)",
        re.ASCII,
    )
    FORM = "hcvault://HOST:PORT/transit/keys/NAME"
    EXTRA = "vault"

    def wrap(self, secret: bytes, key_id: str) -> bytes:
        with self._explaining_failure():
            # Vault would make a key with a mistyped name. A token that may not look, as a rule,
            # may not make one either.
            with suppress(self._import("hvac.exceptions").Forbidden):
                self._transit.read_key(**self._where)
            answer = self._transit.encrypt_data(
                plaintext=_base64(secret), associated_data=_base64(key_id.encode()), **self._where
            )
            return str(answer["data"]["ciphertext"]).encode()

    def unwrap(self, wrapped: bytes, key_id: str) -> bytes:
        with self._explaining_failure():
            answer = self._transit.decrypt_data(
                ciphertext=wrapped.decode(errors="replace"),
                associated_data=_base64(key_id.encode()),
                **self._where,
            )
            return base64.b64decode(answer["data"]["plaintext"])

    @property
    def _where(self) -> dict[str, str]:
        return {"mount_point": self._uri["mount"].rstrip("/"), "name": self._uri["name"]}

    @cached_property
    def _transit(self) -> Any:
        client = self._import("hvac").Client(
            url=self._address(),
            namespace=os.environ.get("VAULT_NAMESPACE") or None,
            timeout=TIMEOUT_SECONDS,
        )
        return client.secrets.transit

    def _address(self) -> str:
        """Return the server's URL. A key file cannot send VAULT_ADDR's token to another."""
        host, configured = self._uri["host"], os.environ.get("VAULT_ADDR", "").strip()
        if not configured:
            if not host:
                raise self._failure("it names no server", "Set VAULT_ADDR.")
            return f"https://{host}"
        if host and _server(host) != _server(urlsplit(configured).netloc):
            raise self._failure(
                "VAULT_ADDR names another server",
                "Make the two agree. A URI without a host, hcvault:///..., follows VAULT_ADDR.",
            )
        return configured

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        errors, network = self._import("hvac.exceptions"), self._import("requests.exceptions")
        is_outage = False
        try:
            yield
        except errors.VaultError as error:
            cause, fix = _BY_ERROR.get(type(error).__name__, _OTHERWISE)
            is_outage = type(error).__name__ in _OUTAGES
            if error.errors:
                cause = f"{cause} ({'; '.join(map(str, error.errors))})"
        except network.SSLError:
            cause = "no trusted TLS connection could be made"
            fix = "Set VAULT_CACERT, or VAULT_ADDR for a server without TLS."
        except (network.ConnectionError, network.Timeout) as error:
            cause = f"Vault is unreachable ({type(error).__name__})"
            fix = "Check the network, and the server's address."
            is_outage = True
        except (OSError, ValueError, LookupError, TypeError) as error:
            cause = f"the request failed, or its answer is not Vault's ({type(error).__name__})"
            fix = "Check VAULT_ADDR, VAULT_TOKEN and VAULT_CACERT."
        else:
            return
        raise self._failure(cause, fix, is_outage=is_outage) from None


def _server(host: str) -> str:
    return host.lower().removesuffix(":443")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
