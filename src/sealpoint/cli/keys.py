"""The commands that make and change a key file. None of them prints a secret."""

from typing import TYPE_CHECKING, Annotated

import typer

from sealpoint.cli import options
from sealpoint.cli.terminal import FINDINGS, plural, progress_bar, tell
from sealpoint.text import printable

if TYPE_CHECKING:
    from sealpoint.keys.keyring import Keyring

app = typer.Typer(
    help="Make a key file, and rotate its keys.",
    epilog="\b\nExample of a rotation:\n"
    "  sealpoint keys add keys.json        # then give the file to every worker\n"
    "  sealpoint keys promote keys.json    # and again\n"
    "  sealpoint rotate STORE --keys keys.json\n"
    "  sealpoint keys retire keys.json --store STORE",
    no_args_is_help=True,
    rich_markup_mode=None,
)

File = Annotated[str, typer.Argument(metavar="FILE", help="The key file.")]


@app.command()
def new(file: File) -> None:
    """Make a key file. It never overwrites one.

    \b
    Example:
      sealpoint keys new keys.json
    """
    from sealpoint.keys.keyring import Keyring

    keyring = Keyring.generate()
    keyring.save(file, overwrite=False)
    _print_keys(keyring)
    tell("Back this file up: without it, sealed records cannot be read.")


@app.command()
def add(file: File) -> None:
    """Add a key that only reads.

    \b
    Example:
      sealpoint keys add keys.json
    """
    _save(options.keyring(file).add(), file)
    tell("Give the file to every worker, then run `sealpoint keys promote`.")


@app.command()
def promote(file: File) -> None:
    """Make the newest key the writing key.

    \b
    Example:
      sealpoint keys promote keys.json
    """
    keyring = options.keyring(file)
    if keyring.promote() == keyring:
        _print_keys(keyring)
        tell("The newest key is the writing key already; `sealpoint keys add` makes another.")
        return
    _save(keyring.promote(), file)
    tell("Give the file to every worker, then run `sealpoint rotate`.")


@app.command("list")
def list_keys(file: File) -> None:
    """List the keys' ids, oldest first.

    \b
    Example:
      sealpoint keys list keys.json
    """
    _print_keys(options.keyring(file))


@app.command()
def retire(
    file: File,
    store: Annotated[
        list[str] | None,
        typer.Option(
            "--store",
            metavar="STORE",
            help="Each store that uses these keys. Default: $SEALPOINT_STORE.",
        ),
    ] = None,
) -> None:
    """Drop the keys older than the writing key, unless a record still needs one.

    \b
    Example:
      sealpoint keys retire keys.json --store checkpoints.sqlite
    """
    from sealpoint.stores.retire import records_needing_old_keys

    keyring = options.keyring(file)
    stores = store or [options.store_location(None, "--store STORE")]
    with progress_bar("Checking") as progress:
        needed = records_needing_old_keys(keyring, stores, progress)
    for key_id, count in needed.items():
        print(f"{key_id}  still needed by {plural(count, 'record')}")
    if needed:
        tell("No key was retired. Run `sealpoint rotate` once every worker has the promoted key.")
        raise typer.Exit(FINDINGS)
    remaining = keyring.retire()
    if remaining == keyring:
        _print_keys(keyring)
        tell("No key is older than the writing key. `sealpoint keys promote` comes first.")
        return
    _save(remaining, file)
    tell(f"Retired {plural(len(keyring.keys) - len(remaining.keys), 'key')}.")


def _save(keyring: "Keyring", file: str) -> None:
    keyring.save(file)
    _print_keys(keyring)


def _print_keys(keyring: "Keyring") -> None:
    for key in keyring.keys:
        role = "writes" if key == keyring.writing else "reads "
        print(f"{key.id}  {role}  {printable(key.created)}")
