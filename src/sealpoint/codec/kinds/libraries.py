"""The value types of pydantic and LangGraph."""

import dataclasses
import datetime as dt
from functools import partial
from typing import Any

import pydantic
from langgraph.store.base import Item, SearchItem
from langgraph.types import Send

from sealpoint._langgraph import DeltaSnapshot, TimeoutPolicy, TranscriptRef
from sealpoint.codec import wire
from sealpoint.codec.kinds.base import Form, Kind, Malformed, expect, expect_each, initialised
from sealpoint.policy.safe import BYTE_SECRETS, TEXT_SECRETS, URLS


def _secret_form(base: type, shape: type) -> Form:
    return Form(
        wire.SINGLE_ARG,
        shape,
        lambda secret: (secret.get_secret_value(),),
        lambda cls, value: initialised(base, cls, value),
    )


def _load_url(base: Any, cls: Any, text: str) -> Any:
    if base.__module__.startswith("pydantic_core"):
        return base.__new__(cls, text)
    url = initialised(base, cls, text)
    if str(url) != text:
        # Parsing gives `https://host` a slash, unless it was told to keep the empty path.
        url._url = type(url._url)(text, preserve_empty_path=True)
    return url


def _dump_send(send: Send) -> tuple[Any, ...]:
    timeout = getattr(send, "timeout", None)  # Before LangGraph 1.2 there is none.
    return ([send.node, send.arg] if timeout is None else [send.node, send.arg, timeout],)


def _load_send(cls: type, arguments: list[Any]) -> Any:
    node, arg, *rest = arguments
    (timeout,) = rest or [None]
    if not isinstance(node, str):
        raise Malformed
    if timeout is None:
        return initialised(Send, cls, node, arg)
    return initialised(Send, cls, node, arg, timeout=expect(timeout, TimeoutPolicy))


def _dump_item(item: Item) -> tuple[Any, ...]:
    fields = {name: getattr(item, name) for name in Item.__slots__}
    fields["namespace"] = list(item.namespace)
    return (fields | {"score": item.score} if isinstance(item, SearchItem) else fields,)


def _load_item(base: type, cls: type, fields: dict[str, Any]) -> Any:
    expect_each(fields["namespace"], str)
    for name in ("created_at", "updated_at"):
        expect(fields[name], dt.datetime, str, type(None))
    return initialised(base, cls, **fields)


def _load_name_email(cls: type, parts: list[str]) -> Any:
    name, email = expect_each(parts, str)
    return initialised(pydantic.NameEmail, cls, name, email)


FORMS: dict[type, Form] = {
    **{base: _secret_form(base, str) for base in TEXT_SECRETS},
    **{base: _secret_form(base, bytes) for base in BYTE_SECRETS},
    pydantic.Secret: Form(
        wire.SINGLE_ARG,
        object,
        lambda secret: (secret.get_secret_value(),),
        lambda cls, value: initialised(pydantic.Secret, cls, value),
    ),
    **{
        base: Form(wire.SINGLE_ARG, str, lambda url: (str(url),), partial(_load_url, base))
        for base in URLS
    },
    pydantic.NameEmail: Form(
        wire.POSITIONAL, list, lambda who: ([who.name, who.email],), _load_name_email
    ),
    Send: Form(
        wire.POSITIONAL,
        list,
        _dump_send,
        _load_send,
        from_json=lambda args, kwargs: args or [kwargs["node"], kwargs["arg"]],
    ),
    Item: Form(wire.PYDANTIC_V1, dict, _dump_item, partial(_load_item, Item)),
    SearchItem: Form(wire.PYDANTIC_V1, dict, _dump_item, partial(_load_item, SearchItem)),
}
if not dataclasses.is_dataclass(TimeoutPolicy):  # This LangGraph lacks it, and calling it says so.
    FORMS[TimeoutPolicy] = Form(wire.KEYWORDS, dict, lambda _: ({},), lambda cls, *_: cls())


class DeltaSnapshotKind(Kind):
    code = wire.DELTA_SNAPSHOT

    def __init__(self) -> None:
        super().__init__(DeltaSnapshot, ("langgraph", "DeltaSnapshot"))
        self.write = lambda snapshot: snapshot.value
        self.read = DeltaSnapshot


class TranscriptRefKind(Kind):
    code = wire.TRANSCRIPT_REF

    def __init__(self) -> None:
        super().__init__(TranscriptRef, ("langgraph", "TranscriptRef"))
        self.write = list
        self.read = self._read

    def _read(self, record: Any) -> Any:
        identifier, head = expect(record, list)
        return TranscriptRef(expect(identifier, str), expect(head, int))


MARKERS = (DeltaSnapshotKind(), TranscriptRefKind())
