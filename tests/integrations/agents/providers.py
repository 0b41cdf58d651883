"""A model provider on loopback. It gives scripted replies in whichever API a client speaks.

The replies carry what makes each client put its own objects in a message: usage details, reasoning,
safety ratings, search results and citations.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

SOURCE = {"url": "https://shop.example/returns", "title": "Returns"}
THOUGHT = "The order comes first."
SIGNATURE = "c2lnbmF0dXJl"


class Reply(NamedTuple):
    """Text, or a call of `tool` whose arguments are the JSON `text`."""

    text: str
    tool: str | None = None


def call(tool, **arguments):
    return Reply(json.dumps(arguments), tool)


@contextmanager
def provider(replies, first_number):
    """Yields its URL, and a list that fills with the bodies of the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            api = next(api for ending, api in APIS.items() if ending in self.path)
            whole, events = api(replies[len(requests)], first_number + len(requests))
            requests.append(request)
            streamed = request.get("stream") or "alt=sse" in self.path
            self.send_response(200)
            self.send_header(
                "content-type", "text/event-stream" if streamed else "application/json"
            )
            self.end_headers()
            body = "".join(map(server_sent, events)) if streamed else json.dumps(whole)
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


# Each API gives the reply whole, and as the events of a stream.


def openai_chat(reply, number):
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": "gpt-4o"}
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 3,
        "total_tokens": 12,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 1},
    }
    start, rest = halves(reply.text)
    if reply.tool:

        def calling(arguments, **more):
            function = {"name": reply.tool, "arguments": arguments}
            made = {"id": f"call_{number}", "type": "function", "function": function, **more}
            return {"role": "assistant", "content": None, "tool_calls": [made]}

        message, finish = calling(reply.text), "tool_calls"
        more = {"tool_calls": [{"index": 0, "function": {"arguments": rest}}]}
        deltas = [calling(start, index=0), more]
    else:
        cited = {
            "type": "url_citation",
            "url_citation": SOURCE | {"start_index": 0, "end_index": 2},
        }
        message = {"role": "assistant", "content": reply.text, "annotations": [cited]}
        deltas, finish = [{"role": "assistant", "content": start}, {"content": rest}], "stop"
    choice = {"index": 0, "message": message, "finish_reason": finish}
    chunk = head | {"object": "chat.completion.chunk"}
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, [
        *(chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas),
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        chunk | {"choices": [], "usage": usage},
    ]


def openai_responses(reply, number):
    summary = [{"type": "summary_text", "text": THOUGHT}]
    reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
    item = {"id": f"item_{number}", "status": "completed"}
    where = {"item_id": item["id"], "output_index": 1, "content_index": 0}
    if reply.tool:
        item |= {"type": "function_call", "call_id": f"call_{number}", "name": reply.tool}
        begun, item = item | {"arguments": ""}, item | {"arguments": reply.text}
        kind, opening = "response.function_call_arguments.delta", []
    else:
        cited = SOURCE | {"type": "url_citation", "start_index": 0, "end_index": 2}
        part = {"type": "output_text", "text": reply.text, "annotations": [cited]}
        item |= {"type": "message", "role": "assistant"}
        begun, item = item | {"content": []}, item | {"content": [part]}
        kind = "response.output_text.delta"
        opening = [where | {"type": "response.content_part.added", "part": part | {"text": ""}}]
    usage = {
        "input_tokens": 9,
        "output_tokens": 3,
        "total_tokens": 12,
        "input_tokens_details": {"cached_tokens": 4},
        "output_tokens_details": {"reasoning_tokens": 1},
    }
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": "gpt-5"}
    whole = head | {"status": "completed", "output": [reasoning, item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": reasoning},
        {"type": "response.output_item.added", "output_index": 1, "item": begun},
        *opening,
        *(where | {"type": kind, "delta": half} for half in halves(reply.text)),
        {"type": "response.output_item.done", "output_index": 1, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def anthropic(reply, number):
    thinking = {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}
    if reply.tool:
        begun = {"type": "tool_use", "id": f"toolu_{number}", "name": reply.tool, "input": {}}
        block, stop = begun | {"input": json.loads(reply.text)}, "tool_use"
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(reply.text)]
    else:
        cited = SOURCE | {"type": "web_search_result_location", "cited_text": "30 days"}
        cited["encrypted_index"] = SIGNATURE
        begun = {"type": "text", "text": ""}
        block, stop = begun | {"text": reply.text, "citations": [cited]}, "end_turn"
        deltas = [{"type": "text_delta", "text": half} for half in halves(reply.text)]
        deltas.append({"type": "citations_delta", "citation": cited})

    def events_of(index, start, changes):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in changes:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}

    usage = {
        "input_tokens": 9,
        "output_tokens": 3,
        "cache_read_input_tokens": 4,
        "cache_creation_input_tokens": 2,
        "cache_creation": {"ephemeral_5m_input_tokens": 2, "ephemeral_1h_input_tokens": 0},
        "server_tool_use": {"web_search_requests": 1, "web_fetch_requests": 0},
    }
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "usage": usage}
    head["model"] = "claude-sonnet-4-5"
    ending = {"stop_reason": stop, "stop_sequence": None}
    ending["container"] = {"id": "container_1", "expires_at": "2030-01-01T00:00:00Z"}
    thoughts = [
        {"type": "thinking_delta", "thinking": THOUGHT},
        {"type": "signature_delta", "signature": SIGNATURE},
    ]
    return head | ending | {"content": [thinking, block]}, [
        {"type": "message_start", "message": head | {"content": []}},
        *events_of(0, thinking | {"thinking": "", "signature": ""}, thoughts),
        *events_of(1, begun, deltas),
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]


def gemini(reply, number):
    ratings = [
        {"category": "HARM_CATEGORY_HARASSMENT", "probability": "NEGLIGIBLE"},
        # The client makes up an enum member for a category that is newer than it is.
        {"category": "HARM_CATEGORY_OF_TOMORROW", "probability": "LOW"},
    ]
    grounding = {
        "groundingChunks": [{"web": {"uri": SOURCE["url"], "title": SOURCE["title"]}}],
        "groundingSupports": [{"segment": {"endIndex": 2}, "groundingChunkIndices": [0]}],
        "webSearchQueries": ["returns"],
    }

    def response(parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, "safetyRatings": ratings, **more}
        return {
            "candidates": [candidate],
            "promptFeedback": {"safetyRatings": ratings},
            "usageMetadata": {"promptTokenCount": 9, "totalTokenCount": 9},
            "modelVersion": "gemini-2.5-flash",
            "responseId": f"response-{number}",
        }

    thought = {"text": THOUGHT, "thought": True}
    if reply.tool:
        made = {"name": reply.tool, "args": json.loads(reply.text)}
        part = {"functionCall": made, "thoughtSignature": SIGNATURE}
    else:
        part = {"text": reply.text}
    ending = {"finishReason": "STOP", "groundingMetadata": grounding}
    return response([thought, part], **ending), [response([thought]), response([part], **ending)]


def cohere(reply, number):
    def event(kind, **message):
        return {"type": kind, "index": 0, "delta": {"message": message}}

    if reply.tool:
        function = {"name": reply.tool, "arguments": reply.text}
        made = {"id": f"call_{number}", "type": "function", "function": function}
        message, finish = {"tool_plan": THOUGHT, "tool_calls": [made]}, "TOOL_CALL"
        events = [
            event("tool-plan-delta", tool_plan=THOUGHT),
            event("tool-call-start", tool_calls=made | {"function": function | {"arguments": ""}}),
            event("tool-call-delta", tool_calls={"function": {"arguments": reply.text}}),
            event("tool-call-end"),
        ]
    else:
        source = {"type": "tool", "id": "call_0:0", "tool_output": SOURCE}
        cited = {"start": 0, "end": 2, "text": reply.text[:2], "sources": [source]}
        message = {"content": [{"type": "text", "text": reply.text}], "citations": [cited]}
        events = [event("content-delta", content={"text": half}) for half in halves(reply.text)]
        finish = "COMPLETE"
    tokens = {"input_tokens": 9, "output_tokens": 3}
    ending = {"finish_reason": finish, "usage": {"billed_units": tokens, "tokens": tokens}}
    whole = {"id": f"reply-{number}", "message": message | {"role": "assistant"}, **ending}
    return whole, [*events, {"type": "message-end", "delta": ending}]


APIS = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/v1/messages": anthropic,
    "/models/gemini": gemini,
    "/v2/chat": cohere,
}
