"""The commands that look after a store: repair, prune and copy."""

import re
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from sealpoint.cli import options
from sealpoint.cli.terminal import finish, progress_bar
from sealpoint.errors import ConfigError

# A capital M could be months.
_DURATION = re.compile(
    r"(\d{1,9}(?:\.\d+)?) *(m|(?i:s|h|d|w|(?:sec|second|min|minute|hour|day|week)s?))", re.ASCII
)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


_AcceptUnsealed = Annotated[
    bool,
    typer.Option("--accept-unsealed", help="Believe unsealed rows, during a rollout."),
]


def _witness_option(purpose: str) -> Any:
    return typer.Option(metavar="APP:WITNESS", help=f"The application's witness, {purpose}.")


def repair(
    store: options.Store = None,
    keys: options.Keys = None,
    removed: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save each row here before it is removed.")
    ] = None,
    witness: Annotated[str | None, _witness_option("which then accepts what is left")] = None,
    accept_unsealed: Annotated[
        bool, typer.Option("--accept-unsealed", help="Keep unsealed rows, during a rollout.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Also remove rows that may be authentic.")
    ] = False,
    dry_run: options.DryRun = False,
    thread: options.Threads = None,
    tenant: options.Tenant = None,
    where: options.Where = None,
    limit: options.Limit = None,
) -> None:
    """Take a thread back to its newest state that wholly authenticates.

    \b
    Example:
      sealpoint repair checkpoints.sqlite --thread order-17 --dry-run
      sealpoint repair checkpoints.sqlite --thread order-17 --removed removed.jsonl
    """
    from sealpoint.admin.commands.repair.command import repair as repair_store
    from sealpoint.cli import upkeep_reports

    location = options.checkpoint_store(options.store_location(store))
    provider = options.key_provider(keys, location)
    with progress_bar("Repairing") as progress:
        report = repair_store(
            location,
            provider,
            removed=removed,
            witness=options.witness(witness),
            accept_unsealed=accept_unsealed,
            force=force,
            thread=thread or None,
            tenant=tenant,
            where=options.conditions(where),
            dry_run=dry_run,
            limits=options.limits(limit),
            progress=progress,
        )
    lines = upkeep_reports.repair_lines(report, None if dry_run else removed)
    finish(lines, upkeep_reports.repair_advice(report), is_clean=report.clean)


def prune(
    store: options.Store = None,
    keep: Annotated[
        int | None, typer.Option(metavar="N", help="Trim each thread to its N newest checkpoints.")
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Drop each thread that has been idle this long: 30d."),
    ] = None,
    drop_paused: Annotated[
        bool, typer.Option("--drop-paused", help="Also drop idle threads that have steps to run.")
    ] = False,
    keys: options.Keys = None,
    witness: Annotated[str | None, _witness_option("to check and to keep right")] = None,
    accept_unsealed: _AcceptUnsealed = False,
    dry_run: options.DryRun = False,
    thread: options.Threads = None,
    tenant: options.Tenant = None,
    where: options.Where = None,
    limit: options.Limit = None,
) -> None:
    """Trim the history of threads, or drop idle ones. What a kept checkpoint needs stays.

    \b
    Examples:
      sealpoint prune app:graph --keep 10 --dry-run
      sealpoint prune checkpoints.sqlite --older-than 30d
    """
    from sealpoint.admin.commands.prune.command import prune as prune_store
    from sealpoint.cli import upkeep_reports

    location = options.checkpoint_store(options.store_location(store))
    with progress_bar("Pruning") as progress:
        report = prune_store(
            location,
            options.optional_key_provider(keys, location),
            keep=keep,
            older_than=None if older_than is None else _duration(older_than),
            drop_paused=drop_paused,
            accept_unsealed=accept_unsealed,
            witness=options.witness(witness),
            thread=thread or None,
            tenant=tenant,
            where=options.conditions(where),
            dry_run=dry_run,
            limits=options.limits(limit),
            progress=progress,
        )
    lines = upkeep_reports.prune_lines(report, dry_run)
    finish(lines, upkeep_reports.prune_advice(report, dry_run), is_clean=report.clean)


def copy(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="The store to read.")],
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="The store to add to. It is made if need be.")
    ],
    keys: options.Keys = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace threads that the target has.")
    ] = False,
    unseal: Annotated[
        bool, typer.Option("--unseal", help="Write rows that stock LangGraph reads.")
    ] = False,
    sound_only: Annotated[
        bool, typer.Option("--sound-only", help="Of a thread that fails, copy what `repair` keeps.")
    ] = False,
    force: options.Force = False,
    accept_unsealed: _AcceptUnsealed = False,
    searchable: options.Searchable = None,
    compress: options.Compress = False,
    witness: Annotated[str | None, _witness_option("to check the source against")] = None,
    dry_run: options.DryRun = False,
    thread: options.Threads = None,
    tenant: options.Tenant = None,
    where: options.Where = None,
    limit: options.Limit = None,
) -> None:
    """Copy threads to another store, of any kind. With keys, all are sealed by the writing key.

    As with `seal`, unsealed rows then count as authentic, so scan first.

    \b
    Example:
      sealpoint copy checkpoints.sqlite "$DATABASE_URL" --keys keys.json
      sealpoint copy backup/checkpoints.sqlite checkpoints.sqlite --thread order-17 --overwrite
    """
    from sealpoint.admin.application import Application
    from sealpoint.admin.commands.copy.command import Copier
    from sealpoint.admin.thread.unsealed import unsealed_setting
    from sealpoint.cli import upkeep_reports

    found, destination = options.checkpoint_store(source), options.checkpoint_store(target)
    reading, writing = Application.of(found), Application.of(destination)
    # One set of keys opens the source and seals the target, so both have to agree with it.
    provider = writing.keys(
        options.optional_key_provider(keys, found if reading.seal else destination)
    )
    if provider is not None and not unseal:
        writing.check_reads_sealed()
    else:
        writing.check_reads_plain()
    sealing = Application() if unseal else writing if writing.seal else reading
    with progress_bar("Copying") as progress:
        report = Copier(
            provider,
            overwrite=overwrite,
            unseal=unseal,
            force=force,
            sound_only=sound_only,
            accept_unsealed=unsealed_setting(reading, accept_unsealed=accept_unsealed),
            searchable=sealing.searchable(searchable or ()),
            compress=compress or sealing.compresses,
            witness=reading.witness(options.witness(witness)),
            selection=options.selection(thread, tenant, where),
            dry_run=dry_run,
            limits=(writing if writing.protection else reading).limits(options.limits(limit)),
            progress=progress,
        ).copy(found, destination)
    finish(
        upkeep_reports.copy_lines(report, dry_run),
        upkeep_reports.copy_advice(report),
        is_clean=report.clean,
    )


def _duration(text: str) -> timedelta:
    if found := _DURATION.fullmatch(text.strip()):
        with suppress(OverflowError):
            return timedelta(**{_UNITS[found[2][0].lower()]: float(found[1])})
    raise ConfigError(
        "--older-than takes a number and its unit", "Write 90s, 30m (minutes), 12h, 30d or 8w."
    )
