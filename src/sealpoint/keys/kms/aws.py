"""AWS KMS, through boto3, which finds the credentials and the endpoint in its usual places."""

import re
from functools import cached_property
from http import HTTPStatus
from typing import Any

from sealpoint.keys.kms.client import TIMEOUT_SECONDS, Kms

_DAMAGED = "Supply the whole key file, unchanged."
_BY_CODE = {
    "AccessDeniedException": (
        "access is denied",
        "Allow kms:Decrypt on the key, and kms:Encrypt to whoever changes the key file.",
    ),
    "DisabledException": ("it is disabled", "Enable it."),
    "KMSInvalidStateException": (
        "it is in a state that cannot be used, such as pending deletion",
        "Cancel its deletion or import its key material, and enable it.",
    ),
    "NotFoundException": ("it does not exist", "Check the ARN's region, account and key id."),
    "InvalidKeyUsageException": ("it is not for encryption", "Use a symmetric encryption key."),
    "IncorrectKeyException": (
        "another key wrapped this file",
        "If the URI names an alias, point that at the earlier key again.",
    ),
    "InvalidCiphertextException": ("the wrapped key is damaged", _DAMAGED),
}
_OUTAGES = (
    "ThrottlingException",
    "KMSInternalException",
    "DependencyTimeoutException",
    "KeyUnavailableException",
)
_OTHERWISE = "the service refused", "Check the AWS credentials, and try again."


class AwsKms(Kms):
    URI = re.compile(
        r"aws-kms://(?P<arn>arn:aws[a-z-]*:kms:(?P<region>[a-z0-9-]+):\d{12}:(key|alias)/[\w/-]+)",
        re.ASCII,
    )
    FORM = "aws-kms://arn:aws:kms:REGION:ACCOUNT:key/ID"
    EXTRA = "aws"

    def wrap(self, secret: bytes, key_id: str) -> bytes:
        return bytes(self._call("encrypt", key_id, Plaintext=secret)["CiphertextBlob"])

    def unwrap(self, wrapped: bytes, key_id: str) -> bytes:
        return bytes(self._call("decrypt", key_id, CiphertextBlob=wrapped)["Plaintext"])

    @cached_property
    def _client(self) -> Any:
        session = self._import("boto3").Session()  # The default session is not thread-safe.
        config = self._import("botocore.config").Config(
            connect_timeout=TIMEOUT_SECONDS,
            read_timeout=TIMEOUT_SECONDS,
            retries={"mode": "standard"},
        )
        return session.client("kms", region_name=self._uri["region"], config=config)

    def _call(self, operation: str, key_id: str, **data: bytes) -> Any:
        errors = self._import("botocore.exceptions")
        try:
            return getattr(self._client, operation)(
                KeyId=self._uri["arn"], EncryptionContext={"sealpoint_key": key_id}, **data
            )
        except errors.ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            cause, fix = _BY_CODE.get(code, _OTHERWISE)
            cause = f"{cause} ({code} from {operation})"
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            is_outage = status >= HTTPStatus.INTERNAL_SERVER_ERROR or code in _OUTAGES
        except (errors.ConnectionError, errors.HTTPClientError) as error:
            cause = f"the service is unreachable ({type(error).__name__})"
            fix = "Check the network, and AWS_ENDPOINT_URL if it is set."
            is_outage = True
        except (errors.BotoCoreError, ValueError) as error:
            cause = f"boto3 could not make the request ({type(error).__name__})"
            fix = "Check the AWS credentials and settings of this process."
            is_outage = False
        raise self._failure(cause, fix, is_outage=is_outage)
