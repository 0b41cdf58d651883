"""How a sealed record shows in the generic layout. A reader without keys has to know, too."""

from typing import Any

RECORD_CHANNEL = "__sealpoint__"
MARK = "__sealpoint__:1:"


def is_sealed_value(value: Any) -> bool:
    """Tell whether a value or a write, as a saver has loaded it, is a sealed record."""
    is_lone_text = type(value) is list and len(value) == 1 and type(value[0]) is str
    return is_lone_text and value[0].startswith(MARK)


def has_record_channel(checkpoint: Any) -> bool:
    """Tell whether a checkpoint has the channel that holds a sealed checkpoint's own record."""
    tables = ("channel_values", "channel_versions") if isinstance(checkpoint, dict) else ()
    found = (checkpoint.get(table) for table in tables)
    return any(isinstance(table, dict) and RECORD_CHANNEL in table for table in found)
