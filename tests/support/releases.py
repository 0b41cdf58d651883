"""The features that some supported releases of LangGraph lack, and leaving out their tests.

A test is skipped only for a feature that is found missing, never by a version number. CI runs
the newest LangGraph with no skips allowed, so each of these tests does run there.
"""

from importlib.util import find_spec
from typing import Any

import pytest
from langgraph import channels, types
from langgraph._internal._config import ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver

HAS = {
    "DeltaChannel": hasattr(channels, "DeltaChannel"),
    "TranscriptChannel": find_spec("langgraph.channels.transcript") is not None,
    "GraphOutput": hasattr(types, "GraphOutput"),
    "TimeoutPolicy": hasattr(types, "TimeoutPolicy"),
    "delta history": hasattr(BaseCheckpointSaver, "get_delta_channel_history"),
}


def needs(feature):
    """Return the mark for a test, or a parameter, that is about a feature."""
    return pytest.mark.skipif(not HAS[feature], reason=f"This LangGraph has no {feature}.")


def with_configurable(graph, **configurable):
    """Return `graph.with_config(...)`. Skips where a call's `configurable` would replace it."""
    merged = ensure_config({"configurable": {"a": 1}}, {"configurable": {"b": 2}})
    if "a" not in merged["configurable"]:
        pytest.skip("This LangGraph does not merge a graph's configurable into a call's.")
    return graph.with_config(configurable=configurable)


def _missing(feature):
    """Return a channel that can be declared, and that skips the test whose graph uses it."""

    class Missing(channels.LastValue):
        def __init__(self, *_args, **_kwargs):
            super().__init__(Any)

        def from_checkpoint(self, checkpoint):
            pytest.skip(f"This LangGraph has no {feature}.")

    return Missing


DeltaChannel = channels.DeltaChannel if HAS["DeltaChannel"] else _missing("DeltaChannel")
if HAS["TranscriptChannel"]:
    from langgraph.channels.transcript import TranscriptChannel
else:
    TranscriptChannel = _missing("TranscriptChannel")


def delta_if_any(reducer, **options):
    """Return a `DeltaChannel`, or else a plain reducer, for the apps that many tests share."""
    if HAS["DeltaChannel"]:
        return DeltaChannel(reducer, **options)
    return lambda value, update: reducer(value, [update])
