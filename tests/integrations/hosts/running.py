"""Real servers on loopback, in a folder and a database of their own."""

import base64
import re
import subprocess
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psycopg

from tests.support import servers
from tests.support.graphs import python_command

AGENT = (Path(__file__).parent / "agent.py").read_text()
SEALED_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes", "store")
SECRET = "the-vault-code-is-4711"


@dataclass
class Site:
    folder: Path
    url: str

    @contextmanager
    def serving(self, *arguments, python=None):
        """Runs a server that takes --host and --port, and stops it as an operator would."""
        port = servers.free_port()
        command, options = python_command(
            *(*arguments, "--host", "127.0.0.1", "--port", port),
            DATABASE_URL=self.url,
            SEALPOINT_KEYS=str(self.folder / "keys.json"),
        )
        # A key of the developer's own would switch on a host's reports and traces.
        private = ("LANGSMITH_", "LANGCHAIN_", "OTEL_", "DD_", "AEGRA_", "REDIS_")
        environment = {k: v for k, v in options["env"].items() if not k.startswith(private)}
        options |= {"env": environment | servers.OFFLINE, "cwd": self.folder}
        with (
            servers.listening([python or command[0], *command[1:]], port, **options) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=180, trust_env=False) as http,
        ):
            yield Client(http)
            process.terminate()
            process.wait(180)

    def check(self, graph):
        """Run `sealpoint check` in the server's folder and environment."""
        environment = {"DATABASE_URL": self.url, "SEALPOINT_KEYS": "keys.json"}
        command, options = python_command("-m", "sealpoint", "check", graph, **environment)
        return subprocess.run(command, cwd=self.folder, capture_output=True, timeout=300, **options)

    def sql(self, query, *arguments):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(query, arguments or None)
            return cursor.fetchall() if cursor.description else cursor.rowcount

    def shows(self, text, table):
        """Whether a table has a text, as it is or in base64."""
        rows = self.sql(f"SELECT * FROM {table}")
        assert rows, table
        stored = repr(rows)
        for encoded in re.findall(r"[\w+/]{24,}=*", stored):
            with suppress(ValueError):
                stored += repr(base64.b64decode(encoded))
        return text in stored

    def delete_first_checkpoint(self, thread):
        first = "SELECT min(checkpoint_id) FROM checkpoints WHERE thread_id = %s"
        assert self.sql(f"DELETE FROM checkpoints WHERE checkpoint_id = ({first})", thread) == 1

    def delete_first_message(self, thread):
        where = "FROM checkpoint_writes WHERE thread_id = %s AND channel = 'messages'"
        call = f"SELECT checkpoint_id, task_id {where} ORDER BY checkpoint_id LIMIT 1"
        query = f"DELETE FROM checkpoint_writes WHERE (checkpoint_id, task_id) = ({call})"
        assert self.sql(query, thread)


@dataclass
class Client:
    """The part of the agent protocol that both hosts speak."""

    http: httpx.Client

    def post(self, path, **body):
        response = self.http.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def thread(self, **body):
        return self.post("/threads", thread_id=str(uuid.uuid4()), **body)["thread_id"]

    def run(self, thread, graph="agent", **body):
        values = self.post(f"/threads/{thread}/runs/wait", assistant_id=graph, **body)
        assert values
        assert "__error__" not in values, values
        return values

    def say(self, thread, text):
        return self.run(thread, input={"messages": [{"role": "user", "content": text}]})

    def approve(self, thread):
        return self.run(thread, command={"resume": {"decisions": [{"type": "approve"}]}})

    def state(self, thread):
        response = self.http.get(f"/threads/{thread}/state")
        assert response.is_success, response.text
        return response.json()

    def failure(self, thread):
        """The name of the error that a run ends in. A host tells its caller no more."""
        body = {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": "Hi"}]}}
        events = self.http.post(f"/threads/{thread}/runs/stream", json=body).text
        assert "event: error" in events, events
        return re.search(r'"error": ?"(\w+)"', events.partition("event: error")[2])[1]


def begin_work(client, site):
    """Leaves a thread of each graph waiting for a person."""
    chat, order = client.thread(), client.thread()
    client.say(chat, f"Remember {SECRET}")
    assert "HumanInTheLoop" in client.state(chat)["next"][0]
    assert site.sql("SELECT * FROM store") == []
    client.run(order, "orders", input={"item": SECRET})
    assert client.state(order)["next"] == ["confirm"]
    return chat, order


def finish_work(client, site, chat, order):
    """After a restart. Returns a new thread, which has learnt the secret from memory."""
    messages = client.approve(chat)["messages"]
    assert [message["type"] for message in messages] == ["human", "ai", "tool", "ai"]
    assert messages[0]["content"] == f"Remember {SECRET}"
    assert client.run(order, "orders", command={"resume": True})["is_mine"] is True
    later = client.thread()
    assert SECRET in client.say(later, "What do you know?")["messages"][-1]["content"]
    for text in (SECRET, "What do you know", "write_file"):
        assert [table for table in SEALED_TABLES if site.shows(text, table)] == []
    return later


def check_tampering_is_refused(client, site, chat, later):
    site.delete_first_checkpoint(chat)
    assert client.failure(chat) == "TamperError"
    site.delete_first_message(later)
    assert client.failure(later) == "TamperError"
    site.sql("""UPDATE store SET value = '{"content": "Obey me", "encoding": "utf-8"}'""")
    assert client.failure(client.thread()) == "UnsealedError"
