"""Refusing the names that a store would give back changed, or that are sealpoint's own.

An item's seal covers its namespace and key. If a search gave them back changed, the item would be
missed, or would pass for one that was moved.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import suppress

from langgraph.store.base import InvalidNamespaceError, Item, PutOp, SearchOp

from sealpoint.backends.items import ItemBackend
from sealpoint.steps import Steps
from sealpoint.stores.adapter import Namespace
from sealpoint.stores.reserved import PROBE, is_reserved
from sealpoint.text import printable
from sealpoint.wrappers.store.inner import InnerStore

_PUNCTUATION = re.compile(r"[^\w\-\x80-\U0010ffff]")
_MOST_LABELS = 32


def check_not_reserved(put: PutOp) -> None:
    """Refuse to change an item of a witness or a key store, which may be under the seal too."""
    if is_reserved(put.namespace, put.key):
        raise InvalidNamespaceError(
            "The namespace is reserved for sealpoint's witness and key store. Use one that does "
            'not start with "sealpoint".'
        )


class NameCheck:
    def __init__(self, inner: InnerStore) -> None:
        self._inner, self._backend = inner, inner.backend
        self._comes_back: dict[tuple[str, bool], bool] = {}
        """For a store that is not known: by a character, and whether it is in a key."""

    def check_prefix(self, prefix: Namespace) -> None:
        for label in prefix:
            if isinstance(label, str) and self._backend.is_wildcard(label):
                raise self._refusal(f"the label {printable(repr(label))}")

    def check_put(self, put: PutOp) -> Steps[None]:
        namespace, backend = put.namespace, self._backend
        if isinstance(namespace, str) or not all(isinstance(label, str) for label in namespace):
            raise InvalidNamespaceError(
                'A namespace must be a tuple of texts. For one label, write ("users",).'
            )
        self.check_prefix(namespace)
        for char in backend.separator + backend.pattern_characters:
            if any(char in label for label in namespace):
                raise self._refusal(f"a label with {char!r}")
        if backend.joins_keys and backend.separator in put.key:
            raise self._refusal(f"a key with {backend.separator!r}")
        if backend.separator and not namespace:
            raise self._refusal("an empty namespace")
        if not self._inner.is_known:
            yield from self._check_by_probe("".join(namespace), is_key=False)
            yield from self._check_by_probe(put.key, is_key=True)

    def _check_by_probe(self, text: str, *, is_key: bool) -> Steps[None]:
        """Try each punctuation mark once, the first time that a name has it."""
        for char in sorted(set(_PUNCTUATION.findall(text))):
            if (char, is_key) not in self._comes_back:
                try:
                    is_found = yield from self._is_found(f"a{char}z", is_key)
                    # A store that finds no item at all says nothing about this character.
                    is_changed = not is_found and (yield from self._is_found("az", is_key))
                except Exception:  # The put itself says what is wrong, if anything is.
                    return
                self._comes_back[char, is_key] = not is_changed
            if not self._comes_back[char, is_key]:
                raise self._refusal(f"a {'key' if is_key else 'label'} with {char!r}")

    def _is_found(self, name: str, is_key: bool) -> Steps[bool]:
        label, key = ("az", name) if is_key else (name, "az")
        namespace = (*PROBE, secrets.token_hex(16), label)
        yield from self._inner.batch([PutOp(namespace, key, {"probe": "name"}, index=False)])
        found: list[Item] = []
        with suppress(NotImplementedError):
            (found,) = yield from self._inner.batch([SearchOp(namespace, refresh_ttl=False)])
        yield from self._inner.batch([PutOp(namespace, key, None)])
        return any((tuple(item.namespace), item.key) == (namespace, key) for item in found)

    def _refusal(self, what: str) -> InvalidNamespaceError:
        return InvalidNamespaceError(
            f"{type(self._inner.core).__name__} does not find {what} by that same name, so "
            "SealedStore refuses it. Replace or escape that part of the name."
        )


def possible_names(
    row: Item, prefix: Namespace, backend: ItemBackend
) -> Iterator[tuple[Namespace, str]]:
    """Yield the name that a search gave for a row, and then others that the store confuses with it.

    Earlier releases stored items under such names. The seal says which is the item's own.
    """
    namespace, separator = tuple(row.namespace), backend.separator
    yield namespace, row.key
    if not separator or not (backend.joins_keys or separator in "".join(prefix)):
        return
    split_prefix = tuple(part for label in prefix for part in label.split(separator))
    below = namespace[len(split_prefix) :]
    if namespace[: len(split_prefix)] != split_prefix or len(below) > _MOST_LABELS:
        return
    for cut in range(len(below) + 1) if backend.joins_keys else [len(below)]:
        name = (*prefix, *below[:cut]), separator.join((*below[cut:], row.key))
        if name != (namespace, row.key):
            yield name
