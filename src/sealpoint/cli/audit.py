"""The commands that only read: scan, allowlist, show and verify."""

import enum
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from sealpoint.cli import options
from sealpoint.cli.importing import import_graph
from sealpoint.cli.terminal import CLEAN, FINDINGS, finish, plural, progress_bar, tell
from sealpoint.policy.names import read_allowlist, spell
from sealpoint.text import printable


class ScanFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"


def scan(
    store: options.Store = None,
    graph: options.Graphs = None,
    allow_file: options.AllowFiles = None,
    keys: options.Keys = None,
    format: Annotated[ScanFormat, typer.Option(help="The form of the report.")] = ScanFormat.TEXT,
    accept_unsealed: Annotated[
        bool,
        typer.Option("--accept-unsealed", help="Inspect unsealed rows, but do not report them."),
    ] = False,
    thread: options.Threads = None,
    tenant: options.Tenant = None,
    where: options.Where = None,
    limit: options.Limit = None,
) -> None:
    """List the types that a store names, without loading it.

    SARIF is for GitHub code scanning. It has stable fingerprints and at most 25,000 results, errors
    first.

    \b
    Examples:
      sealpoint scan app:graph
      sealpoint scan checkpoints.sqlite --graph app:graph
      sealpoint scan --allow-file allowlist.txt --format sarif > scan.sarif
    """
    from sealpoint.admin import allowlists
    from sealpoint.admin.commands.scan import scan as scan_store
    from sealpoint.cli import formats, reports

    location = options.store_location(store)
    graphs, allowed = options.graphs(graph), options.allowed(allow_file)
    found = options.checkpoint_store(location)
    with progress_bar("Scanning") as progress:
        report = scan_store(
            found,
            graph=graphs,
            allow=allowed,
            keys=options.optional_key_provider(keys, found),
            thread=thread or None,
            tenant=tenant,
            where=options.conditions(where),
            accept_unsealed=accept_unsealed,
            limits=options.limits(limit),
            progress=progress,
        )
    lines: Iterable[str]
    if format is ScanFormat.TEXT:
        lines = reports.scan_lines(report)
    elif format is ScanFormat.JSON:
        lines = [formats.as_json(report)]
    else:
        lines = [formats.as_sarif(report, location)]
    has_list = bool(graph or allow_file) or allowlists.has_allowlist(found)
    advice = list(reports.scan_advice(report, has_allowlist=has_list))
    advice += reports.widening_advice(allowlists.beyond_own(found, graphs, allowed))
    finish(lines, advice, is_clean=report.clean)


def allowlist(
    graph: Annotated[str, typer.Argument(metavar="APP:GRAPH", help="Or path/to/file.py:graph.")],
    why: Annotated[
        bool, typer.Option("--why", help="Say what brought each type in, and what is opaque.")
    ] = False,
    check: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fail if the list differs from this file.")
    ] = None,
) -> None:
    """Print the types that a graph allows, one module:Name a line.

    \b
    Examples:
      sealpoint allowlist app:graph --why
      sealpoint allowlist app:graph > allowlist.txt
      sealpoint allowlist app:graph --check allowlist.txt
    """
    from sealpoint.policy.derive import derive
    from sealpoint.protection.graphs import reasons_for

    reviewed = None if check is None else read_allowlist(check)
    derivation = derive(import_graph(graph))
    reasons = reasons_for(derivation)
    names = sorted(reasons if reviewed is None else reasons.keys() ^ reviewed)
    for name in names:
        sign = "" if reviewed is None else "- " if name in reviewed else "+ "
        reason = f"  # {printable(reasons[name])}" if why and name in reasons else ""
        print(f"{sign}{spell(name)}{reason}")
    if why:
        for field, what in derivation.declared.opaque.items():
            print(f"# cannot see through {what}: {printable(field)}")
    if reviewed is not None and names:
        tell(f"{printable(check)} has drifted from the graph by {plural(len(names), 'type')}.")
        raise typer.Exit(FINDINGS)


def show(
    thread: Annotated[str, typer.Option(metavar="ID", help="The thread to show.")],
    store: options.Store = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="ID", help="Show this checkpoint, not the newest.")
    ] = None,
    graph: options.Graphs = None,
    allow_file: options.AllowFiles = None,
    keys: options.Keys = None,
    format: options.ReportFormat = options.Format.TEXT,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long values.")] = False,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="List only the last N checkpoints.")
    ] = None,
    limit: options.Limit = None,
) -> None:
    """Print a thread's history and state, without building any of it.

    A DeltaChannel shows as its last snapshot and each write since, because its reducer is not run.
    Blocked types are marked if there is an allowlist. JSON has state, metadata, writes, subgraphs,
    history and findings in full, with "$type" for each value that JSON lacks.

    \b
    Examples:
      sealpoint show app:graph --thread order-17 --format json
      sealpoint show checkpoints.sqlite --thread order-17 --graph app:graph
    """
    from sealpoint.admin import allowlists
    from sealpoint.admin.commands.show.command import read_history
    from sealpoint.admin.commands.show.marks import Marker
    from sealpoint.cli import reports
    from sealpoint.cli.thread_json import ThreadJson
    from sealpoint.cli.tree import ThreadView

    location = options.store_location(store)
    graphs, allowed = options.graphs(graph), options.allowed(allow_file)
    found = options.checkpoint_store(location)
    settings = allowlists.allowlist_for(found, graphs, allowed, options.limits(limit))
    provider = options.optional_key_provider(keys, found)
    history = read_history(found, thread, checkpoint, provider, settings.limits, last)
    for line in reports.widening_advice(allowlists.beyond_own(found, graphs, allowed)):
        tell(line)
    has_list = bool(graph or allow_file) or allowlists.has_allowlist(found)
    marker = Marker(settings, has_allowlist=has_list)
    view = ThreadJson(marker) if format is options.Format.JSON else ThreadView(marker, full=full)
    for line in view.lines(thread, history):
        print(line)
    raise typer.Exit(FINDINGS if view.has_findings else CLEAN)


def verify(
    store: options.Store = None,
    keys: options.Keys = None,
    witness: Annotated[
        str | None,
        typer.Option(metavar="APP:WITNESS", help="Also find rollbacks, by this BaseStore."),
    ] = None,
    format: options.ReportFormat = options.Format.TEXT,
    thread: options.Threads = None,
    tenant: options.Tenant = None,
    where: options.Where = None,
    limit: options.Limit = None,
) -> None:
    """Authenticate every record, and count them by key.

    \b
    Examples:
      sealpoint verify app:graph
      sealpoint verify checkpoints.sqlite --keys keys.json
    """
    from sealpoint.admin.application import Application
    from sealpoint.admin.commands.verify import verify as verify_store
    from sealpoint.cli import formats, reports

    location = options.any_store(options.store_location(store))
    provider = options.key_provider(keys, location)
    imported = Application.of(location).witness(options.witness(witness))
    with progress_bar("Verifying") as progress:
        report = verify_store(
            location,
            provider,
            witness=imported,
            thread=thread or None,
            tenant=tenant,
            where=options.conditions(where),
            limits=options.limits(limit),
            progress=progress,
        )
    lines: Iterable[str]
    if format is options.Format.JSON:
        lines = [formats.as_json(report)]
    else:
        lines = reports.verify_lines(report, provider, has_witness=imported is not None)
    finish(lines, reports.repair_advice(report), is_clean=report.clean)
