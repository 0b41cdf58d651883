"""Semantic search over items whose text the store must not hold.

A store embeds the texts that it finds in a value. So a sealed value has random stand-ins at those
paths, and the store's embeddings put the real texts back while the `put` lasts. The vectors then
have the names that they have without a seal, and replace those of an item from before sealing.
"""

import secrets
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import zip_longest
from typing import Any

from langchain_core.embeddings import Embeddings
from langgraph.store.base import Op, get_text_at_path, tokenize_path

from sealpoint.backends.items import Path
from sealpoint.stores.reserved import ROOT

_WHOLE_VALUE: tuple[Path, ...] = ("$", "", [])
_LISTED = "sealpoint_texts"
_MARK = "_sealpoint_from_embeddings"

# One for the process, as several SealedStores may share a store, and it may embed on any thread.
_texts: dict[str, str] = {}


class Revealing(Embeddings):
    """Embeds the real text in place of each stand-in. Any other text passes through."""

    def __init__(self, own: Embeddings) -> None:
        self.own = own

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        distinct, positions = _revealed(texts)
        with _marking_errors():
            vectors = self.own.embed_documents(distinct)
        return [vectors[position] for position in positions]

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        distinct, positions = _revealed(texts)
        with _marking_errors():
            vectors = await self.own.aembed_documents(distinct)
        return [vectors[position] for position in positions]

    def embed_query(self, text: str) -> list[float]:
        with _marking_errors():
            return self.own.embed_query(text)

    async def aembed_query(self, text: str) -> list[float]:
        with _marking_errors():
            return await self.own.aembed_query(text)


@contextmanager
def _marking_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        vars(error)[_MARK] = True
        raise


def is_from_embeddings(error: Exception) -> bool:
    """Return whether the embedding model raised an error, which then tells of no stored row."""
    return _MARK in vars(error)


def _revealed(texts: list[str]) -> tuple[list[str], list[int]]:
    """Return the distinct real texts, so that each is paid for once, and where each text is."""
    distinct: dict[str, int] = {}
    positions = [distinct.setdefault(_texts.get(text, text), len(distinct)) for text in texts]
    return list(distinct), positions


class RevealingBatch(list[Op]):
    """Puts whose real texts are known for as long as this list exists.

    That may be longer than the call, since a store's thread outlives one that is cancelled.
    """

    has_texts = False

    def reveal(self, texts: Mapping[str, str]) -> None:
        if texts:
            self.has_texts = True
            _texts.update(texts)
            weakref.finalize(self, _forget, list(texts))


def _forget(stand_ins: list[str]) -> None:
    for stand_in in stand_ins:
        del _texts[stand_in]


class StandIns:
    """What takes the place of one value's texts."""

    def __init__(self, value: Mapping[str, Any], paths: Sequence[Path]) -> None:
        self._texts = [(path, texts) for path in paths if (texts := get_text_at_path(value, path))]
        self.index: list[str] | None = None
        """The paths to embed, if they are not those that were asked for."""
        cleartext = _at_their_paths([each for each in self._texts if each[0] not in _WHOLE_VALUE])
        if cleartext is None:
            listed = [text for _, texts in self._texts for text in texts]
            self.index = [f"{_LISTED}[*]"]
            self._texts = [(self.index[0], listed)]
            cleartext = {_LISTED: _random(listed)}
        self.cleartext: dict[str, Any] = cleartext

    def texts(self, stored: Mapping[str, Any]) -> dict[str, str]:
        """Return the real text for each that the store will find in the sealed value."""
        return {
            stand_in: text
            for path, texts in self._texts
            for stand_in, text in zip(get_text_at_path(stored, path), texts, strict=True)
        }


def _random(texts: list[str]) -> list[str]:
    return [secrets.token_hex(12) for _ in texts]


def _at_their_paths(texts: list[tuple[Path, list[str]]]) -> dict[str, Any] | None:
    """Return stand-ins at the paths. None if those overlap, or would find the seal's entries."""
    planned = [
        (tokenize_path(path) if isinstance(path, str) else path, _random(found))
        for path, found in texts
    ]
    cleartext: dict[str, Any] = reduce(
        _merged, (_holding(steps, stand_ins) for steps, stand_ins in planned), {}
    )
    is_usable = all(
        ROOT not in steps[0] and steps[0] != "*" and get_text_at_path(cleartext, steps) == stand_ins
        for steps, stand_ins in planned
    )
    return cleartext if is_usable else None


def _holding(steps: list[str], texts: list[str]) -> Any:
    """Return the least value that has these texts at a path."""
    if not steps:
        return texts[0]
    step, *rest = steps
    if step in ("*", "[*]"):
        return [_holding(rest, [text]) for text in texts]
    if step.startswith("[") and step.endswith("]"):
        position = int(step[1:-1])
        slots = [None] * (position + 1 if position >= 0 else -position)
        slots[position] = _holding(rest, texts)
        return slots
    if step.startswith("{") and step.endswith("}"):
        fields = zip(step[1:-1].split(","), texts, strict=False)
        parts = (_holding(tokenize_path(field.strip()), [text]) for field, text in fields)
        return reduce(_merged, parts, {})
    return {step: _holding(rest, texts)}


def _merged(first: Any, second: Any) -> Any:
    if type(first) is dict and type(second) is dict:
        return {key: _merged(first.get(key), second.get(key)) for key in first | second}
    if type(first) is list and type(second) is list:
        return [_merged(*pair) for pair in zip_longest(first, second)]
    return second if first is None else first
