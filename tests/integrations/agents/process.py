"""One half of several conversations, in a process of its own.

`python -m tests.integrations.agents.process LIBRARY HALF PLAN REPORT` reads a JSON list of runs,
each with `app`, `location` and `options`, and writes what each one saw. The options go to
`protect`; with None, the run is on LangGraph alone.
"""

import dataclasses
import enum
import json
import re
import sys
import traceback
import warnings
from pathlib import Path

from pydantic import BaseModel

from sealpoint import Keyring, SealpointWarning, protect

from tests.integrations.agents.apps import APPS
from tests.integrations.agents.providers import provider
from tests.support.stores import Driver, Postgres, Sqlite

# What differs from run to run.
CHANCE = re.compile(
    r"""[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}  # a UUID
    | \d{4}-\d\d-\d\dT[\d:]+\.\d+  # the time now
    | (?<="origin":\ ")[0-9a-f]{16}  # LiteLLM's digest of the provider's URL""",
    re.VERBOSE,
)


def described(value):
    """JSON that shows every field of a value, and under "class" the class of each object."""
    if isinstance(value, enum.Enum):
        fields = {"member": value.value}
    elif isinstance(value, BaseModel):
        fields = vars(value) | (value.model_extra or {})
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, dict):
        return {str(key): described(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        return [described(item) for item in value]
    elif isinstance(value, set):
        return {"class": "set", "items": sorted(CHANCE.sub("?", repr(item)) for item in value)}
    else:
        return value if value is None or type(value) in (str, int, float, bool) else repr(value)
    return {"class": f"{type(value).__module__}:{type(value).__name__}", **described(fields)}


def open_store(location, variant=""):
    return Postgres(location, variant) if "://" in location else Sqlite(Path(location), variant)


def converse(app, half, location, options):
    store = open_store(location, "async" if app.streams else "")
    first_number = 0 if half == "begin" else len(app.replies["begin"])
    with store.exits, provider(app.replies[half], first_number) as (url, requests):
        graph = app.build(url, store.saver())
        if options is not None:
            keys = {"keys": Keyring.load(options["keys"])} if "keys" in options else {}
            graph = protect(graph, **(options | keys))
        driver = Driver(graph, store, "t")
        found = driver.state()
        result = getattr(app, half)(graph, store.wait)
        assert len(requests) == len(app.replies[half])
        return {
            "found": described(found.values),
            "interrupts": described([pause.value for pause in found.interrupts]),
            "requests": requests,
            "result": described({k: v for k, v in result.items() if k != "__interrupt__"}),
            "history": [described(state.values) for state in driver.history()],
        }


def report(library, half, app, location, options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SealpointWarning)
        try:
            seen = converse(APPS[library][app], half, location, options)
        except Exception:
            seen = {"error": traceback.format_exc()}
    ours = [each for each in caught if issubclass(each.category, SealpointWarning)]
    return seen | {"warnings": [f"{each.category.__name__}: {each.message}" for each in ours]}


def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise PermissionError(f"A client looked for {arguments[0]}.")


def main():
    library, half, plan, destination = sys.argv[1:]
    sys.addaudithook(stay_on_loopback)
    reports = [report(library, half, **run) for run in json.loads(Path(plan).read_text())]
    Path(destination).write_text(CHANCE.sub("?", json.dumps(reports)))


if __name__ == "__main__":
    main()
