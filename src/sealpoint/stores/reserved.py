"""The namespaces in which sealpoint keeps items of its own."""

import re
import unicodedata
from collections.abc import Iterable

from langgraph.store.base import Op

ROOT = "sealpoint"
PROBE = (ROOT, "probe")

_SECOND_LABELS = frozenset(
    {"witness", "scoped-witness", "deleted", "keys", "erasures", "writing", "probe"}
)


class OwnOperations(list[Op]):
    """A batch of sealpoint's own, which a `SealedStore` lets write to a reserved namespace."""


def is_reserved(namespace: Iterable[object], key: str) -> bool:
    """Return whether some store would take this name for that of one of sealpoint's items.

    Stores join labels and key with separators of their own, and some ignore case and accents.
    """
    text = " ".join(map(str, (*namespace, key)))
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(char for char in letters if unicodedata.category(char) not in ("Mn", "Cf"))
    words = re.findall(r"[\w-]+", text.casefold())
    return len(words) > 2 and words[0] == ROOT and words[1] in _SECOND_LABELS
