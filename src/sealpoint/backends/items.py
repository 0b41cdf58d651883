"""What a backend says of its long-term stores. The defaults assume nothing of a store."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from langgraph.store.base import ListNamespacesOp, PutOp, tokenize_path

from sealpoint.errors import ConfigError
from sealpoint.seal.items import TOKEN_SIZE, Indexing

Lookup = tuple[Indexing, Mapping[str, str]]
"""Among the items that are indexed in this way, those with these tokens for these fields."""
Path = str | list[str]
"""What `get_text_at_path` takes."""

# What Python says when a store parses a damaged time, or a value that is not text.
_PARSING_FAILURE = re.compile(
    r"Invalid isoformat|fromisoformat|the JSON object must|\w+ must be in \d|(day|year).* range"
)


class UnverifiedItem(NamedTuple):
    """An item as its database holds it. None of it is authenticated."""

    namespace: tuple[str, ...]
    key: str
    value: Any
    """None if it cannot be parsed."""
    handle: Any
    """What finds this row again, for as long as it has this value."""


class ItemRows(Protocol):
    """A store's rows, reached past its API, whose `put` would reset times and TTLs."""

    def __iter__(self) -> Iterator[UnverifiedItem]:
        """Yield every row, expired ones too. No lock is held between two of them."""

    def replace(self, changes: Sequence[tuple[UnverifiedItem, dict[str, Any]]]) -> int:
        """Change the values alone, of the rows that are still as they were read. Count those."""

    def can_hold(self, value: dict[str, Any]) -> bool:
        """Return whether the value would come back unchanged without a seal."""

    def erase_old_bytes(self) -> str | None:
        """Erase what `replace` has left behind. If some may remain, say how to erase it."""


class ItemBackend:
    stores: tuple[str, ...] = ()
    """Its store classes, by name, because most of their packages are optional."""

    dotted_filters = False
    """A filter's key `a.b` means the field `b` inside the field `a`."""
    lists_empty_namespaces = False
    matches_prefixes = True
    """A search also finds the items in the namespaces below the one that it names."""

    refresh_may_add_ttl = True
    """A read that refreshes TTLs may give one to an item that had none."""

    separator = ""
    """What it joins a namespace's labels with, and later splits them at."""
    joins_keys = False
    """It joins the item's key to those too."""
    pattern_characters = ""
    """Those with which a label, as part of a search's prefix, does not match itself."""

    def is_wildcard(self, label: str) -> bool:
        """Return whether, in a search's prefix, this label would stand for others."""
        return False

    def prepare(self, store: Any) -> None:
        """Change what has to be changed in a store that goes under a seal."""

    def is_no_limit(self, limit: int) -> bool:
        """Return whether the store takes this limit, which is 0 or less, to mean every item."""
        return False

    def check_sealable(self, store: Any) -> None:
        """Raise `ConfigError` if this store cannot keep to the seal."""
        if getattr(store, "_deserializer", None) not in (None, json.loads):
            raise store_cannot_be_sealed(
                store,
                "its deserializer would see each row before the seal is checked",
                "Make it without deserializer=. A sealed item keeps its types by itself.",
            )

    def check_searches(self, store: Any) -> None:
        """Raise `ConfigError` if this store's searches would leave items out in silence."""

    def embedded_paths(self, store: Any, put: PutOp) -> list[Path] | None:
        """Return the paths whose texts the store embeds, or None if they cannot be told."""
        configured = (getattr(store, "index_config", None) or {}).get("__tokenized_fields")
        if configured is None:
            return None
        if put.index is None:
            return [path for _, path in configured]
        return [tokenize_path(path) for path in put.index or ()]

    def filters(self, lookups: Sequence[Lookup], is_semantic: bool) -> list[dict[str, Any] | None]:
        """Return filters that select what is looked up, and all that is indexed in another way.

        `lookups` is in order of marks. To select more is slow, but never wrong.
        """
        return [None]

    def add_indexes(self, store: Any, fields: Sequence[str]) -> str | None:
        """Make the database's indexes that serve `filters`, or return how to have them made.

        Call it outside any event loop.
        """
        return None

    def refreshes_on_search(self, store: Any) -> bool:
        return bool(store.supports_ttl)

    def namespaces(self, op: ListNamespacesOp) -> ListNamespacesOp:
        """Return the operation that gets at least the first namespaces that `op` asks for."""
        return op

    def is_damage(self, error: Exception) -> bool:
        """Return whether a read failed on a stored row, and not on its call or its connection."""
        if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
            return True
        return type(error) in (ValueError, TypeError) and bool(_PARSING_FAILURE.match(str(error)))

    def rows(self, store: Any) -> ItemRows:
        raise ConfigError(
            f"The commands cannot reach the rows of a {type(store).__name__}",
            "They work on LangGraph's memory, SQLite, Postgres and MongoDB stores. If this one "
            "wraps one of those, name that. Otherwise, get each item through a SealedStore and "
            "put it again, which seals it under the writing key.",
        )


def index_pattern(lookups: Sequence[Lookup]) -> re.Pattern[str]:
    """Return what `filters` has to select, as one pattern for an item's index entry."""
    any_token = f".{{{TOKEN_SIZE}}}"
    wanted = [
        indexing.mark + "".join(tokens.get(field, any_token) for field in indexing.fields)
        for indexing, tokens in lookups
    ]
    others = "".join(f"(?!{indexing.mark})" for indexing, _ in lookups)
    return re.compile(f"^(?:{'|'.join([*wanted, others])})")


def store_cannot_be_sealed(store: object, why: str, fix: str) -> ConfigError:
    return ConfigError(f"{type(store).__name__} cannot be sealed: {why}", fix)
