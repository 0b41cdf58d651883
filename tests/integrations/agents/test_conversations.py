"""Third-party agents talk, pause, and resume in another process, as they do on LangGraph alone."""

import json
from typing import NamedTuple

import pytest

from sealpoint import verify

from tests.integrations.agents.apps import APPS, LAST_WORDS, PRIVATE
from tests.integrations.agents.process import open_store
from tests.support import servers
from tests.support.graphs import run_python

# The classes that a provider's client puts in its messages.
IN_MESSAGES = {
    "gemini": ["google.genai.types:HarmCategory", "google.genai.types:HarmProbability"],
    "cohere": ["cohere.types.citation:Citation", "cohere.types.source:ToolSource"],
    "litellm": [
        "litellm.types.utils:CacheCreationTokenDetails",
        "litellm.types.utils:ChatCompletionMessageToolCall",
        "litellm.types.utils:CompletionTokensDetailsWrapper",
        "litellm.types.utils:Function",
        "litellm.types.utils:PromptTokensDetailsWrapper",
        "litellm.types.utils:ServerToolUse",
        "litellm.types.utils:Usage",
    ],
}
# The class that a library keeps in an untyped field, where LangGraph alone would rebuild it.
IN_STATE = {
    "langmem": "langmem.short_term.summarization:RunningSummary",
    "copilotkit": "ag_ui._generated.models:Context",
}


class Run(NamedTuple):
    """One conversation: its store, and what each of its two processes reported."""

    location: str
    begin: dict
    finish: dict

    @property
    def warnings(self):
        return self.begin["warnings"] + self.finish["warnings"]


@pytest.fixture
def key_file(tmp_path, keys):
    keys.save(path := tmp_path / "keys.json")
    return str(path)


@pytest.fixture
def converse(tmp_path):
    """Runs each of a library's applications under each setup, and on LangGraph alone as "stock".

    A setup is the options of `protect` for the two processes. Starting a process takes seconds, so
    all the conversations share the two. Stock runs last, because its loads import modules.
    """

    def converse(library, setups, new_store=None):
        setups = {**setups, "stock": (None, None)}
        names = [(setup, app) for setup in setups for app in APPS[library]]
        stores = [new_store() if new_store else f"{tmp_path}/{n}.db" for n in range(len(names))]
        reports = []
        for number, half in enumerate(("begin", "finish")):
            runs = [
                {"app": app, "location": location, "options": setups[setup][number]}
                for (setup, app), location in zip(names, stores, strict=True)
            ]
            (plan := tmp_path / "plan.json").write_text(json.dumps(runs))
            program = "from tests.integrations.agents.process import main; main()"
            run_python(program, library, half, plan, report := tmp_path / f"{half}.json")
            reports.append(json.loads(report.read_text()))
        runs = dict(zip(names, map(Run, stores, *reports), strict=True))
        return {setup: {app: runs[setup, app] for app in APPS[library]} for setup in setups}

    return converse


def throughout(**options):
    return options, options


def as_equal(seen):
    """With each enum member as the value that it equals."""
    if isinstance(seen, dict):
        return seen["member"] if "member" in seen else {k: as_equal(v) for k, v in seen.items()}
    return [as_equal(item) for item in seen] if isinstance(seen, list) else seen


def assert_like_stock(runs, stock, parts=("found", "interrupts", "requests", "result", "history")):
    for app, run in runs.items():
        for half in ("begin", "finish"):
            ours, stocks = getattr(run, half), getattr(stock[app], half)
            assert "error" not in stocks, stocks["error"]
            assert "error" not in ours, ours["error"]
            for part in parts:
                assert as_equal(ours[part]) == as_equal(stocks[part]), (app, half, part)
        assert run.finish["interrupts"]
        assert PRIVATE in json.dumps(run.finish["requests"][0])
        assert LAST_WORDS in json.dumps(run.finish["result"]["messages"][-2:])


def assert_exact(runs, stock, classes):
    """The second process found the very state that the first left, with objects of `classes`."""
    assert_like_stock(runs, stock, ("interrupts", "requests"))
    for run in runs.values():
        assert run.finish["found"] == run.begin["result"]
        assert run.warnings == []
    found = json.dumps([run.finish["found"] for run in runs.values()])
    assert [name for name in classes if f'"class": "{name}"' not in found] == []


def assert_sealed(runs, stock, keys):
    for app, run in runs.items():
        assert verify(run.location, keys).clean
        assert PRIVATE.encode() in raw_bytes(stock[app].location)
        assert PRIVATE.encode() not in raw_bytes(run.location)


def raw_bytes(location):
    with (store := open_store(location)).exits:
        return store.raw_bytes()


@pytest.mark.parametrize("library", ["openai", "anthropic", "deepagents"])
def test_a_library_that_stores_no_class_of_its_own(library, converse, key_file, keys):
    setups = {
        "plain": throughout(),
        "sealed": throughout(keys=key_file),
        "compact": throughout(keys=key_file, compact=True),
        "adopted": (None, {}),
    }
    runs = converse(library, setups)
    for setup in setups:
        assert_like_stock(runs[setup], runs["stock"])
        assert [run.warnings for run in runs[setup].values() if run.warnings] == []
    for setup in ("sealed", "compact"):
        assert_sealed(runs[setup], runs["stock"], keys)


def test_a_deep_agent_on_postgres(converse, key_file, keys, postgres_url):
    setups = {
        "plain": throughout(),
        "sealed": throughout(keys=key_file),
        "compact": throughout(keys=key_file, compact=True),
    }
    runs = converse("deepagents", setups, lambda: servers.new_postgres_store(postgres_url))
    for setup in setups:
        assert_like_stock(runs[setup], runs["stock"])
    for setup in ("sealed", "compact"):
        assert_sealed(runs[setup], runs["stock"], keys)


@pytest.mark.parametrize("library", IN_MESSAGES)
def test_a_provider_with_its_own_objects_in_messages(library, converse, key_file, keys):
    classes = IN_MESSAGES[library]
    setups = {
        "trusted": throughout(keys=key_file, trust_sealed=True),
        "plain": throughout(),
        "sealed": throughout(keys=key_file),
        # LangGraph alone wrote the names of Gemini's enums, so its older threads need them allowed.
        "adopted": (None, {"allow": classes} if library == "gemini" else {}),
        "allowed": throughout(allow=classes),
    }
    runs = converse(library, setups)
    for setup in ("plain", "sealed", "adopted"):
        assert_like_stock(runs[setup], runs["stock"])
    for setup in ("plain", "sealed"):
        warned = "".join(warning for run in runs[setup].values() for warning in run.warnings)
        assert "allow=" in warned
        assert [name for name in classes if f'"{name}"' not in warned] == []
    for setup in ("allowed", "trusted"):
        assert_exact(runs[setup], runs["stock"], classes)
    for setup in ("sealed", "trusted"):
        assert_sealed(runs[setup], runs["stock"], keys)


@pytest.mark.parametrize("library", IN_STATE)
def test_a_library_with_its_own_class_in_an_untyped_field(library, converse, key_file, keys):
    allow = [IN_STATE[library]]
    setups = {
        "trusted": throughout(keys=key_file, trust_sealed=True),
        "undeclared": throughout(keys=key_file),
        "allowed": throughout(allow=allow),
        "sealed": throughout(keys=key_file, allow=allow),
        "adopted": (None, {"allow": allow}),
    }
    runs = converse(library, setups)
    for setup in ("trusted", "allowed", "sealed", "adopted"):
        assert_like_stock(runs[setup], runs["stock"])
        assert [run.warnings for run in runs[setup].values() if run.warnings] == []
        assert allow[0] in json.dumps([run.finish["history"] for run in runs[setup].values()])
    for setup in ("sealed", "trusted"):
        assert_sealed(runs[setup], runs["stock"], keys)
    for run in runs["undeclared"].values():
        advice = f"allow={json.dumps(allow)}"
        assert advice in run.begin["warnings"][0]
        assert "BlockedTypeError" in run.finish["error"]
        assert advice in run.finish["error"]
