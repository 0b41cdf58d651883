"""A keyring that follows its file, so that a rotation needs no restart."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from sealpoint.blocking import before_slow_call
from sealpoint.errors import ConfigError, UnavailableError, UnknownKeyError
from sealpoint.keys.budget import Budget
from sealpoint.keys.files import quotable, read_file
from sealpoint.keys.keyring import Key, Keyring
from sealpoint.keys.secret import Secret, hides_locals

LOOK_EVERY_SECONDS = 1.0
RETRY_SECONDS = 10.0

_log = logging.getLogger("sealpoint")


class KeyFile:
    """The keys in a key file, as it is now. While it is damaged or missing, the last good ones.

    The file is read again when the last reading is more than a second old. A record under an
    unknown key has it read at once, up to 20 times in a row and then 10 times a second. A changed
    file that the KMS cannot unwrap is tried again every ten seconds. Each change is logged at INFO,
    and each new fault as an error.
    """

    @hides_locals
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._source = quotable(path)
        # Links stay unresolved, since Kubernetes updates a secret by swapping one.
        self._path = os.path.join(os.getcwd(), os.path.expanduser(path))
        self._data = read_file(self._path, self._source)
        self._keyring = Keyring._parse(self._data, self._source)
        self._lock = threading.Lock()
        self._next_look = time.monotonic() + LOOK_EVERY_SECONDS
        self._extra_looks = Budget(burst=20, per_second=10)
        self._failed_data: Secret | None = None
        self._retry_at = 0.0
        self._outage: tuple[str, str] | None = None
        """The problem and its fix, while the KMS keeps the file's new keys from being read."""
        self._logged = ""

    def writing_key(self, tenant: str | None = None) -> Key:
        return self._current().writing

    def key(self, key_id: str) -> Key:
        with suppress(UnknownKeyError):
            return self._current().key(key_id)
        before_slow_call()
        with self._lock:
            if not self._extra_looks.delay():
                self._extra_looks.spend()
                self._look()
            try:
                return self._keyring.key(key_id)
            except UnknownKeyError:
                if self._outage:  # The key may well be in the file, so this is no sign of forgery.
                    raise UnavailableError(*self._outage) from None
                raise

    def keys_of(self, tenant: str | None = None) -> Sequence[Key]:
        return self._current().keys

    @property
    def keyring(self) -> Keyring:
        """The keys that are in use now."""
        return self._current()

    def _current(self) -> Keyring:
        if time.monotonic() >= self._next_look:
            before_slow_call()
            # Others wait for the answer: after a long pause, the key at hand may be a retired one.
            with self._lock:
                if time.monotonic() >= self._next_look:
                    self._look()
        return self._keyring

    def _look(self) -> None:
        """Take up a change to the file. Its size and times may not show one, so it is read."""
        try:
            data = read_file(self._path, self._source)
            if data == self._data:
                self._failed_data, self._outage, self._logged = None, None, ""
            elif data != self._failed_data:
                self._take(data)
            elif time.monotonic() >= self._retry_at:
                # The KMS may be back. If it is not, only this caller should wait for it.
                self._next_look = time.monotonic() + RETRY_SECONDS
                self._take(data)
        except ConfigError as error:
            if str(error) != self._logged:
                self._logged = str(error)
                _log.error("The last good keys stay in use. %s", self._logged)
        finally:
            self._next_look = time.monotonic() + LOOK_EVERY_SECONDS

    def _take(self, data: Secret) -> None:
        try:
            self._keyring = Keyring._parse(data, self._source, self._keyring)
        except ConfigError as error:
            self._failed_data, self._retry_at = data, time.monotonic() + RETRY_SECONDS
            self._outage = (error.problem, error.fix) if type(error) is UnavailableError else None
            raise
        self._data, self._failed_data, self._outage, self._logged = data, None, None, ""
        ids, writing = " ".join(key.id for key in self._keyring.keys), self._keyring.writing.id
        _log.info("Took up a change to %s. Keys: %s. Writing: %s.", self._source, ids, writing)

    def __repr__(self) -> str:
        return f"KeyFile({self._source!r})"
