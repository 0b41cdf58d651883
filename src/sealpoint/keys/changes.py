"""Changing a key file without losing a key that someone else has put in it meanwhile."""

import os

from sealpoint.errors import ConfigError
from sealpoint.keys.files import quotable, read_file
from sealpoint.keys.keyring import Keyring
from sealpoint.keys.secret import hides_locals


class KeyFileEdit:
    """A key file as it was when a command began."""

    @hides_locals
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._source = path, quotable(path)
        self._data = read_file(path, self._source)
        self.keyring = Keyring._parse(self._data, self._source)

    def save(self, changed: Keyring) -> bool:
        """Replace the file, and return whether its mode had to change."""
        if read_file(self._path, self._source) != self._data:
            raise ConfigError(
                f"Something else changed {self._source} while this command ran",
                "It was left as it is now. Run the command again.",
            )
        path = os.path.expanduser(self._path)
        mode = os.stat(path).st_mode
        changed.save(path)
        return os.stat(path).st_mode != mode
