"""The commands that say how an application and its threads are: check and threads."""

from collections.abc import Iterable
from typing import Annotated

import typer

from sealpoint.cli import options
from sealpoint.cli.importing import import_graph, names_object
from sealpoint.cli.terminal import finish, progress_bar
from sealpoint.errors import ConfigError


def check(
    graph: Annotated[
        str,
        typer.Argument(
            metavar="APP:GRAPH",
            help="The graph that the application runs, a protected saver, or a function that "
            "opens one.",
        ),
    ],
    no_threads: Annotated[
        bool, typer.Option("--no-threads", help="Check the set-up, and load no thread.")
    ] = False,
    format: options.ReportFormat = options.Format.TEXT,
    thread: options.Threads = None,
    tenant: options.Tenant = None,
    where: options.Where = None,
) -> None:
    """Check that a graph is protected, and that its threads will resume.

    It runs no node, and stores nothing. Run it before each deploy.

    \b
    Examples:
      sealpoint check app:graph
      sealpoint check app:graph --no-threads --format json
    """
    from sealpoint.admin.commands.check.command import check as check_graph
    from sealpoint.cli import check_reports

    if not names_object(graph):
        raise ConfigError(
            "check needs the application's code, and not only its store",
            "Name its graph, as app:graph or path/to/app.py:graph.",
        )
    imported = import_graph(graph)
    with progress_bar("Checking") as progress:
        report = check_graph(
            imported,
            threads=not no_threads,
            thread=thread or None,
            tenant=tenant,
            where=options.conditions(where),
            progress=progress,
        )
    is_json = format is options.Format.JSON
    lines = [check_reports.check_json(report)] if is_json else check_reports.check_lines(report)
    finish(lines, (), is_clean=report.clean)


def threads(
    store: options.Store = None,
    paused: Annotated[
        bool, typer.Option("--paused", help="Only threads that have steps to run.")
    ] = False,
    keys: options.Keys = None,
    accept_unsealed: Annotated[
        bool, typer.Option("--accept-unsealed", help="Believe unsealed rows, during a rollout.")
    ] = False,
    format: options.ReportFormat = options.Format.TEXT,
    thread: options.Threads = None,
    tenant: options.Tenant = None,
    where: options.Where = None,
    limit: options.Limit = None,
) -> None:
    """List a store's threads, the most recently active first.

    \b
    Examples:
      sealpoint threads app:graph --paused
      sealpoint threads checkpoints.sqlite --keys keys.json --format json
    """
    from sealpoint.admin.commands.threads import threads as list_threads
    from sealpoint.cli import check_reports

    location = options.checkpoint_store(options.store_location(store))
    with progress_bar("Listing") as progress:
        report = list_threads(
            location,
            options.optional_key_provider(keys, location),
            paused=paused,
            accept_unsealed=accept_unsealed,
            selection=options.selection(thread, tenant, where),
            limits=options.limits(limit),
            progress=progress,
        )
    lines: Iterable[str]
    if format is options.Format.JSON:
        lines = [check_reports.threads_json(report)]
    else:
        lines = check_reports.threads_lines(report)
    finish(lines, check_reports.threads_advice(report), is_clean=report.clean)
