"""The arguments that several commands take, and turning them into objects."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sealpoint.backends.locations import FORMS_IN_WORDS
from sealpoint.cli.importing import import_object, names_object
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

Store = Annotated[
    str | None,
    typer.Argument(
        metavar="STORE",
        help=f"The checkpoint store: {FORMS_IN_WORDS}, or a saver as app:saver. "
        f"Default: ${STORE_VARIABLE}.",
        show_default=False,
    ),
]
Keys = Annotated[
    str | None,
    typer.Option(
        "--keys",
        metavar="FILE|APP:KEYS",
        help="A key file, or a key provider to import. Default: $SEALPOINT_KEYS.",
    ),
]
Graph = Annotated[
    str | None,
    typer.Option(metavar="APP:GRAPH", help="Allow the types of this graph, which is imported."),
]
AllowFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Allow the types in this file, one a line.")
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
    """A `module:name` is imported. It names a saver, a graph that has one, or a long-term store."""
    return every_store(location)[0]


def every_store(location: str) -> "list[Location | BaseStore]":
    """What `any_store` gives, and then a graph's `SealedStore`."""
    if not names_object(location):
        return [location]
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.store.base import BaseStore

    from sealpoint.wrappers.store import SealedStore

    named = import_object(location, "store")
    found = getattr(named, "checkpointer", named)
    if not isinstance(found, BaseCheckpointSaver | BaseStore):
        kind = type(named).__name__
        raise ConfigError(f"{location} is a {kind}, and not a saver or a long-term store")
    memory = getattr(named, "store", None)
    return [found, memory] if isinstance(memory, SealedStore) else [found]


def checkpoint_store(location: str) -> "Location":
    from langgraph.store.base import BaseStore

    if isinstance(found := any_store(location), BaseStore):
        raise ConfigError(f"{location} is a long-term store", "This command takes a saver.")
    return found


def key_provider(given: str | None, store: object = None) -> "KeyProvider":
    """Unless others are given, a `SealedStore` is opened with its own."""
    from sealpoint.admin.items.stores import own_keys

    if given is None and (own := own_keys(store)) is not None:
        return own
    if (found := optional_key_provider(given)) is not None:
        return found
    raise ConfigError("No keys were given", "Pass --keys FILE, or set SEALPOINT_KEYS.")


def optional_key_provider(given: str | None) -> "KeyProvider | None":
    from sealpoint.keys.keyring import ENVIRONMENT_VARIABLE, Keyring
    from sealpoint.keys.provider import checked_provider

    if given is None:
        return Keyring.from_env() if os.environ.get(ENVIRONMENT_VARIABLE) else None
    if names_object(given):
        return checked_provider(import_object(given, "keys"))
    return Keyring.load(given)


def tenant_keys(given: str) -> "TenantKeys":
    from sealpoint.keys.tenants.provider import TenantKeys

    if names_object(given) and isinstance(found := import_object(given, "keys"), TenantKeys):
        return found
    raise ConfigError(
        "--keys must name the application's TenantKeys", "Write --keys app:keys, not a key file."
    )


def witness(given: str | None) -> Any:
    return None if given is None else import_object(given, "witness")


def allowed(path: Path | None) -> frozenset[TypeName]:
    return frozenset() if path is None else read_allowlist(path)


def limits(settings: list[str] | None) -> Limits:
    try:
        pairs = (setting.split("=") for setting in settings or ())
        return Limits(**{name.strip(): int(figure) for name, figure in pairs})
    except (TypeError, ValueError):
        raise ConfigError(
            "--limit takes a limit's name and a number", "Write --limit max_bytes=500000000."
        ) from None
