"""Text that crosses a trust line: files that people save, and strings that a store holds."""

import contextlib
import json
import os
import traceback

_OWN_FOLDER = os.path.dirname(__file__) + os.sep


def decode_saved(data: bytes) -> str:
    """Decode a file as editors and shells save it. Undecodable bytes become U+FFFD."""
    return data.decode(json.detect_encoding(data), "replace")


def printable(value: object, limit: int = 200) -> str:
    """One line of text, in which no control character or escape sequence takes effect."""
    text = str(value)
    if len(text) > limit:
        text = text[:limit] + "..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def describe(error: BaseException) -> str:
    """An exception's type and the line that raised it. Its message may hold a secret."""
    name = type(error).__name__
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        return f"{name} at {error.filename}:{error.lineno}"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        file = frame.f_code.co_filename
        if not file.startswith((_OWN_FOLDER, "<")) and file != contextlib.__file__:
            return f"{name} at {file}:{line}"
    return name


def is_utf8(text: str) -> bool:
    """False if the text holds a lone surrogate, which msgpack and JSON columns cannot store."""
    if text.isascii():
        return True
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
