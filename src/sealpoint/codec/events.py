"""Telling the log and LangGraph's serde listeners what the allowlist decided."""

import logging

from langgraph.checkpoint.serde.event_hooks import SerdeEvent, emit_serde_event

from sealpoint.policy.names import TypeName

logger = logging.getLogger("sealpoint")


def emit(kind: str, name: TypeName, method: str | None = None) -> None:
    event: SerdeEvent = {"kind": kind, "module": name[0], "name": name[1]}
    if method is not None:
        event["method"] = method
    emit_serde_event(event)
