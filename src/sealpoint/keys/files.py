"""Reading a key file, and replacing it in one step without changing who can read it."""

import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from sealpoint.errors import ConfigError
from sealpoint.keys.secret import Secret
from sealpoint.text import printable

_LARGEST_FILE = 1024 * 1024
_OWNER_ONLY = 0o600


def quotable(path: str | os.PathLike[str]) -> str:
    """Return what an error may call this path, which may be a key's text given by mistake."""
    text = os.fspath(path)
    return "the key file" if any(sign in text for sign in "{=@") else printable(text)


def read_file(path: str | os.PathLike[str], source: str) -> Secret:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return Secret(file.read(_LARGEST_FILE))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it is not a path"
    raise ConfigError(
        f"Cannot read {source}: {reason}",
        "Check the path. A key file's text is taken only as it is, without quotes or base64.",
    )


def write_file(
    path: str | os.PathLike[str], text: str, *, overwrite: bool, is_secret: bool
) -> None:
    target = Path(os.path.realpath(os.path.expanduser(path)))
    try:
        _write_atomically(target, text, overwrite, is_secret)
    except FileExistsError:
        raise ConfigError(
            f"{printable(path)} already exists, and overwriting it would lose its keys",
            "`sealpoint keys add` adds a key to it.",
        ) from None
    except OSError as error:
        raise ConfigError(f"Cannot write {printable(path)}: {error.strerror}") from None


def _write_atomically(target: Path, text: str, overwrite: bool, is_secret: bool) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="ascii") as file:
            if overwrite and target.exists():
                _copy_access(target, temporary, is_secret)
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        if overwrite:
            os.replace(temporary, target)
        else:
            os.link(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
    with suppress(OSError):  # Windows cannot open a directory.
        directory = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def _copy_access(target: Path, temporary: str, is_secret: bool) -> None:
    """Give the new file the old one's owner and mode, so that `sudo` locks no worker out."""
    old, new = target.stat(), os.stat(temporary)
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        try:
            os.chown(temporary, old.st_uid, old.st_gid)
        except PermissionError:
            raise ConfigError(
                f"Cannot replace {printable(target)} and keep its owner and group",
                "Run the command as root, or as the file's owner and a member of its group.",
            ) from None
    if is_secret and old.st_mode & stat.S_IRWXO:
        os.chmod(temporary, _OWNER_ONLY)
    else:
        shutil.copystat(target, temporary)  # Access control lists come with the mode.
        os.utime(temporary)
