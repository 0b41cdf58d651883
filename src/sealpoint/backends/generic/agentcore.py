"""`AgentCoreMemorySaver` answers open tool calls as it loads, since Bedrock refuses those.

Under a seal it cannot see the messages, so its own function is applied once they are decoded.
"""

from importlib import import_module

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT

_HELPERS = "langgraph_checkpoint_aws.checkpoint.agentcore.helpers"


def after_decoding(row: CheckpointTuple) -> None:
    values, writes = row.checkpoint["channel_values"], row.pending_writes or ()
    is_paused = any(channel == INTERRUPT and value for _, channel, value in writes)
    patch = getattr(import_module(_HELPERS), "patch_orphan_tool_calls", None)
    if patch and "messages" in values and not is_paused:
        values["messages"] = patch(values["messages"])
