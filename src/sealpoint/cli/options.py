"""The arguments that several commands take, and how they become objects."""

import enum
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sealpoint.backends.locations import FORMS_IN_WORDS
from sealpoint.cli.importing import import_graph, import_object, names_object
from sealpoint.errors import ConfigError
from sealpoint.limits import Limits
from sealpoint.policy.names import TypeName, read_allowlist

if TYPE_CHECKING:
    from langgraph.store.base import BaseStore

    from sealpoint.admin.opening import Location
    from sealpoint.admin.selection import Selection
    from sealpoint.keys.provider import KeyProvider
    from sealpoint.keys.tenants.provider import TenantKeys

STORE_VARIABLE = "SEALPOINT_STORE"


class Format(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


Store = Annotated[
    str | None,
    typer.Argument(
        metavar="STORE",
        help=f"The checkpoint store: {FORMS_IN_WORDS}, or app:graph, a graph or saver that brings "
        f"its own keys, witness, allowlist and limits. Default: ${STORE_VARIABLE}.",
        show_default=False,
    ),
]
Keys = Annotated[
    str | None,
    typer.Option(
        "--keys",
        metavar="FILE|APP:KEYS",
        help="A key file, or a key provider to import. "
        "Default: those of app:graph, or else $SEALPOINT_KEYS.",
    ),
]
Graphs = Annotated[
    list[str] | None,
    typer.Option(
        "--graph",
        metavar="APP:GRAPH",
        help="Allow the types of this graph or protected saver. May be repeated.",
    ),
]
AllowFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--allow-file",
        metavar="FILE",
        help="Allow the types in this file, one a line. May be repeated.",
    ),
]
Limit = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=N", help="Change one of sealpoint.Limits. May be repeated."),
]
Threads = Annotated[
    list[str] | None,
    typer.Option("--thread", metavar="ID", help="Only this thread. May be repeated."),
]
Tenant = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only this tenant's threads. Needs TenantKeys.")
]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Only threads with this metadata. May be repeated."),
]
Searchable = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY", help="Keep this metadata key readable. May be repeated."),
]
Force = Annotated[
    bool, typer.Option("--force", help="Go on past pickles, damage and suspicious names.")
]
Compress = Annotated[bool, typer.Option("--compress", help="Compress with zstd.")]
ReportFormat = Annotated[Format, typer.Option("--format", help="The form of the report.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Report, and change nothing.")]


def selection(
    threads: list[str] | None, tenant: str | None, where: list[str] | None
) -> "Selection":
    from sealpoint.admin.selection import Selection

    return Selection(threads or (), tenant, conditions(where))


def conditions(where: list[str] | None) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in where or ()]
    wanted = {key: value for key, is_pair, value in pairs if key and is_pair}
    if len(wanted) < len(pairs):
        raise ConfigError(
            "--where takes a metadata key and its value, and each key once",
            "Write --where user=17.",
        )
    return wanted


def store_location(given: str | None, argument: str = "STORE") -> str:
    location = given or os.environ.get(STORE_VARIABLE)
    if not location:
        raise ConfigError("No store was given", f"Pass {argument}, or set {STORE_VARIABLE}.")
    return location


def any_store(location: str) -> "Location | BaseStore":
    """Return a path or URL as it is, or import the graph, saver or store that it names."""
    if not names_object(location):
        return location
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.store.base import BaseStore

    from sealpoint.admin.application import graph_of

    named = import_object(location, "store")
    if (graph := graph_of(named)) is not None:
        return graph
    found = getattr(named, "checkpointer", named)
    if not isinstance(found, BaseCheckpointSaver | BaseStore):
        raise ConfigError(
            f"{location} is a {type(named).__name__}, and not a saver or a long-term store",
            "Name one of those, or a compiled graph.",
        )
    return found


def checkpoint_store(location: str) -> "Location":
    from langgraph.store.base import BaseStore

    if isinstance(found := any_store(location), BaseStore):
        raise ConfigError(f"{location} is a long-term store", "This command takes a saver.")
    return found


def key_provider(given: str | None, store: object) -> "KeyProvider":
    """Return what `optional_key_provider` finds, or raise."""
    from sealpoint.admin.application import required_keys

    return required_keys(optional_key_provider(given, store))


def optional_key_provider(given: str | None, store: object) -> "KeyProvider | None":
    """Return the keys for a store: its own, those of --keys, or else those of the environment."""
    from sealpoint.admin.application import settings_of
    from sealpoint.keys.keyring import ENVIRONMENT_VARIABLE, Keyring
    from sealpoint.keys.provider import checked_provider

    named: KeyProvider | None = None
    if given is not None and names_object(given):
        named = checked_provider(import_object(given, "keys"))
    elif given is not None:
        named = Keyring.load(given)
    if (keys := settings_of(store, named).keys) is not None:
        return keys
    return Keyring.from_env() if os.environ.get(ENVIRONMENT_VARIABLE) else None


def tenant_keys(given: str) -> "TenantKeys":
    from sealpoint.keys.tenants.provider import TenantKeys

    if names_object(given) and isinstance(found := import_object(given, "keys"), TenantKeys):
        return found
    raise ConfigError(
        "--keys must name the application's TenantKeys", "Write --keys app:keys, not a key file."
    )


def witness(given: str | None) -> Any:
    return None if given is None else import_object(given, "witness")


def graphs(specs: list[str] | None) -> list[object]:
    return [import_graph(spec) for spec in specs or ()]


def allowed(paths: list[Path] | None) -> frozenset[TypeName]:
    return frozenset(name for path in paths or () for name in read_allowlist(path))


def limits(settings: list[str] | None) -> Limits:
    try:
        pairs = [setting.split("=") for setting in settings or ()]
        figures = {name.strip(): int(figure) for name, figure in pairs}
        if len(figures) == len(pairs):
            return Limits(**figures)
    except (TypeError, ValueError):
        pass
    raise ConfigError(
        "--limit takes a limit's name and a number, and each name once",
        "Write --limit max_bytes=500000000.",
    )
