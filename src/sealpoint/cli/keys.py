"""The commands that make, change and erase keys. None of them prints a secret."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from sealpoint.cli import options
from sealpoint.cli.terminal import FINDINGS, plural, progress_bar, tell
from sealpoint.errors import ConfigError
from sealpoint.text import printable

if TYPE_CHECKING:
    from sealpoint.keys.changes import KeyFileEdit
    from sealpoint.keys.keyring import Keyring

app = typer.Typer(
    help="Make a key file, rotate its keys, or erase a tenant's.",
    epilog="\b\nExample of a rotation:\n"
    "  sealpoint keys add keys.json        # then give the file to every worker\n"
    "  sealpoint keys promote keys.json    # and again\n"
    "  sealpoint rotate STORE --keys keys.json\n"
    "  sealpoint keys retire keys.json --store STORE",
    no_args_is_help=True,
    rich_markup_mode=None,
)

File = Annotated[str, typer.Argument(metavar="FILE", help="The key file.")]
_KMS = typer.Option(
    "--kms",
    metavar="URI",
    help="The KMS key that wraps the secrets: aws-kms://ARN or hcvault://HOST/transit/keys/NAME.",
)
_TENANT_KEYS = typer.Option("--keys", metavar="APP:KEYS", help="The application's TenantKeys.")


@app.command()
def new(file: File, kms: Annotated[str | None, _KMS] = None) -> None:
    """Make a key file. It never overwrites one.

    \b
    Example:
      sealpoint keys new keys.json
    """
    from sealpoint.keys.keyring import Keyring

    keyring = Keyring.generate().wrap(kms)
    keyring.save(file, overwrite=False)
    _print_keys(keyring)
    tell("Back this file up: without it, sealed records cannot be read.")


@app.command()
def wrap(file: File, kms: Annotated[str, _KMS]) -> None:
    """Wrap a key file with a KMS key, or move it to another. No record changes.

    \b
    Example:
      sealpoint keys wrap keys.json --kms hcvault://vault.internal:8200/transit/keys/app
    """
    edit = _edit(file)
    _save(edit, edit.keyring.wrap(kms))
    tell("Every worker now needs that KMS key. Earlier copies of the file still hold these keys.")


@app.command()
def unwrap(file: File) -> None:
    """Put a wrapped key file's secrets back in it, so that it needs no KMS.

    \b
    Example:
      sealpoint keys unwrap keys.json
    """
    edit = _edit(file)
    _save(edit, edit.keyring.wrap(None))
    tell("Whoever can read the file now has the keys.")


@app.command()
def add(file: File) -> None:
    """Add a key that only reads.

    \b
    Example:
      sealpoint keys add keys.json
    """
    edit = _edit(file)
    _save(edit, edit.keyring.add())
    tell("Give the file to every worker, then run `sealpoint keys promote`.")


@app.command()
def promote(file: File) -> None:
    """Make the newest key the writing key.

    \b
    Example:
      sealpoint keys promote keys.json
    """
    edit = _edit(file)
    keyring = edit.keyring
    if keyring.promote() == keyring:
        _print_keys(keyring)
        tell("The newest key is the writing key already; `sealpoint keys add` makes another.")
        return
    _save(edit, keyring.promote())
    tell("Give the file to every worker, then run `sealpoint rotate`.")


@app.command("list")
def list_keys(file: File) -> None:
    """List the keys' ids, oldest first.

    \b
    Example:
      sealpoint keys list keys.json
    """
    _print_keys(_edit(file).keyring)


@app.command()
def retire(
    file: File,
    store: Annotated[
        list[str] | None,
        typer.Option(
            "--store",
            metavar="STORE",
            help="Each store that uses these keys, a long-term one as app:store. "
            "Default: $SEALPOINT_STORE.",
        ),
    ] = None,
    keys: Annotated[str | None, _TENANT_KEYS] = None,
) -> None:
    """Drop the keys older than the writing key, unless a record still needs one.

    \b
    Example:
      sealpoint keys retire keys.json --store checkpoints.sqlite
    """
    from sealpoint.admin.commands.retire import records_needing_old_keys

    edit = _edit(file)
    keyring = edit.keyring
    named = store or [options.store_location(None, "--store STORE")]
    stores = list(map(options.any_store, named))
    with progress_bar("Checking") as progress:
        tenant_keys = None if keys is None else options.tenant_keys(keys)
        needed = records_needing_old_keys(keyring, stores, progress, tenant_keys)
    for key_id, count in needed.items():
        print(f"{key_id}  still needed by {plural(count, 'record')}")
    if needed:
        tell("No key was retired. Run `sealpoint rotate` once every worker has the promoted key.")
        tell("If it leaves a thread that fails, run `sealpoint repair` on that, and rotate again.")
        tell("Tenants' keys move to the new root when `sealpoint rotate` has --keys app:keys.")
        tell("Items in another schema or collection need `sealpoint rotate app:store`.")
        raise typer.Exit(FINDINGS)
    remaining = keyring.retire()
    if remaining == keyring:
        _print_keys(keyring)
        tell("No key is older than the writing key. `sealpoint keys promote` comes first.")
        return
    _save(edit, remaining)
    tell(f"Retired {plural(len(keyring.keys) - len(remaining.keys), 'key')}.")


@app.command()
def erase(
    tenant: Annotated[str, typer.Argument(metavar="TENANT", help="As tenant_of gives it.")],
    keys: Annotated[str, _TENANT_KEYS],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Destroy a tenant's keys, so that its data is unreadable for good, in backups too.

    \b
    Example:
      sealpoint keys erase acme --keys app:keys
    """
    provider = options.tenant_keys(keys)
    if not yes and not _confirmed(f"Erase '{printable(tenant)}'? This cannot be undone. [y/N]"):
        raise ConfigError("Nothing was erased", "Answer y, or pass --yes.")
    erased = provider.erase(tenant)
    if not erased:
        raise ConfigError(
            f"The key store has never had a key for '{printable(tenant)}'",
            "Check the name, with its case, and the key store.",
        )
    for key_id in erased:
        print(f"{key_id}  erased")
    tell("Workers forget these keys within a minute. Backups of the key store hold them until")
    tell("you rotate and retire the root key.")


def _confirmed(question: str) -> bool:
    tell(question)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _edit(file: str) -> "KeyFileEdit":
    from sealpoint.keys.changes import KeyFileEdit

    return KeyFileEdit(file)


def _save(edit: "KeyFileEdit", keyring: "Keyring") -> None:
    if edit.save(keyring):
        tell("Every user could reach the file, so now only its owner can. Mode 0640 would be kept.")
    _print_keys(keyring)


def _print_keys(keyring: "Keyring") -> None:
    for key in keyring.keys:
        role = "writes" if key == keyring.writing else "reads "
        print(f"{key.id}  {role}  {printable(key.created)}")
    if keyring.kms:
        tell(f"Wrapped by {keyring.kms}")
