"""The `sealpoint` command. Each command imports the library as it runs, so `--help` is instant."""

import io
import os
import sys
from typing import Any

import typer

import sealpoint
from sealpoint.cli import audit, check, keys, rewrite, upkeep
from sealpoint.cli.importing import close_imported
from sealpoint.cli.repeats import refuse_repeats
from sealpoint.cli.terminal import ERROR, prepare_streams, tell, tell_error
from sealpoint.errors import SealpointError

app = typer.Typer(
    help="Check a LangGraph application, and audit, seal and maintain its checkpoint store.\n\n"
    "Exit status: 0 when clean, 1 on findings, 2 on an error.",
    epilog="\b\nExamples:\n  sealpoint demo\n  sealpoint check app:graph\n"
    "  sealpoint scan checkpoints.sqlite --graph app:graph\n"
    "  sealpoint keys new keys.json\n  sealpoint seal checkpoints.sqlite --keys keys.json",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (
    *(check.check, check.threads),
    *(audit.scan, audit.allowlist, audit.show, audit.verify),
    *(rewrite.seal, rewrite.rotate, rewrite.unseal),
    *(upkeep.repair, upkeep.prune, upkeep.copy),
):
    app.command()(_command)
app.add_typer(keys.app, name="keys")


@app.command()
def demo() -> None:
    """Pause, resume and tamper with a real graph. Needs no key, server or network.

    \b
    Example:
      sealpoint demo
    """
    from sealpoint.demo import run

    for line in run():
        print(line)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sealpoint {sealpoint.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


refuse_repeats(app)

# Typer exports this class only through a subclass.
_UsageError: Any = typer.BadParameter.__base__


def main() -> None:
    prepare_streams()
    try:
        try:
            sys.exit(app(prog_name="sealpoint", standalone_mode=False))
        finally:
            close_imported()
    except _UsageError as error:
        error.show(usage := io.StringIO())
        tell_error(usage.getvalue().rstrip())
    except typer.Abort:
        tell("Aborted.")
    except SealpointError as error:
        tell_error(f"error: {' '.join(str(error).split())}")
    except Exception as error:
        if os.environ.get("SEALPOINT_TRACEBACK"):
            raise
        # Python's own exit status would be 1, which means findings; its message may quote data.
        tell(f"error: unexpected {type(error).__name__}. SEALPOINT_TRACEBACK=1 shows where.")
    sys.exit(ERROR)
