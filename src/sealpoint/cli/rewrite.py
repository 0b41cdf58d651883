"""The commands that rewrite a store in place: seal, rotate and unseal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from sealpoint.cli import options
from sealpoint.cli.terminal import FINDINGS, finish, progress_bar, tell

if TYPE_CHECKING:
    from langgraph.store.base import BaseStore

    from sealpoint.admin.application import Application
    from sealpoint.admin.commands.rewrite.command import Rewriter
    from sealpoint.admin.items.stores import NamedStore
    from sealpoint.admin.opening import Location
    from sealpoint.admin.reports import RewriteReport
    from sealpoint.admin.selection import Selection


def seal(
    store: options.Store = None,
    keys: options.Keys = None,
    dry_run: options.DryRun = False,
    force: options.Force = False,
    searchable: options.Searchable = None,
    compress: options.Compress = False,
    thread: options.Threads = None,
    tenant: options.Tenant = None,
    where: options.Where = None,
    limit: options.Limit = None,
) -> None:
    """Seal every unsealed row. Whatever it holds then counts as authentic, so scan first.

    Rows under LangGraph's EncryptedSerializer need $LANGGRAPH_AES_KEY.

    \b
    Example:
      sealpoint scan checkpoints.sqlite --graph app:graph
      sealpoint seal checkpoints.sqlite --keys keys.json
    """
    from sealpoint.admin.commands.rewrite.inspection import NotSealed
    from sealpoint.cli import reports

    chosen = options.selection(thread, tenant, where)
    location, application = _named(store)
    application.check_reads_sealed()
    try:
        with _rewriter("Sealing", location, keys, dry_run, limit, chosen) as rewriter:
            report = rewriter.seal(
                force=force,
                searchable=application.searchable(searchable or ()),
                compress=compress or application.compresses,
            )
    except NotSealed as refusal:
        print("\n".join(reports.scan_lines(refusal.report)))
        tell(str(refusal))
        raise typer.Exit(FINDINGS) from None
    _finish(report, "seal", "Sealed", dry_run)


def rotate(
    store: options.Store = None,
    keys: options.Keys = None,
    dry_run: options.DryRun = False,
    searchable: options.Searchable = None,
    thread: options.Threads = None,
    tenant: options.Tenant = None,
    where: options.Where = None,
    limit: options.Limit = None,
) -> None:
    """Reseal every record under the writing key.

    \b
    Example:
      sealpoint rotate checkpoints.sqlite --keys keys.json
    """
    chosen = options.selection(thread, tenant, where)
    location, application = _named(store)
    with _rewriter("Resealing", location, keys, dry_run, limit, chosen) as rewriter:
        report = rewriter.rotate(searchable=application.searchable(searchable or ()))
    _finish(report, "reseal", "Resealed", dry_run)


def unseal(
    store: options.Store = None,
    keys: options.Keys = None,
    dry_run: options.DryRun = False,
    accept_unsealed: Annotated[
        bool,
        typer.Option("--accept-unsealed", help="Also unseal threads that hold unsealed rows."),
    ] = False,
    thread: options.Threads = None,
    tenant: options.Tenant = None,
    where: options.Where = None,
    limit: options.Limit = None,
) -> None:
    """Turn sealed records back into rows that stock LangGraph reads.

    \b
    Example:
      sealpoint unseal checkpoints.sqlite --keys keys.json --dry-run
    """
    chosen = options.selection(thread, tenant, where)
    location, application = _named(store)
    with _rewriter("Unsealing", location, keys, dry_run, limit, chosen) as rewriter:
        report = rewriter.unseal(accept_unsealed=accept_unsealed or application.reads_unsealed)
    _finish(report, "unseal", "Unsealed", dry_run)


def _named(store: str | None) -> tuple["Location | BaseStore", "Application"]:
    from sealpoint.admin.application import Application

    location = options.any_store(options.store_location(store))
    return location, Application.of(location)


@contextmanager
def _rewriter(
    title: str,
    location: "Location | BaseStore",
    keys: str | None,
    dry_run: bool,
    limit: list[str] | None,
    chosen: "Selection",
) -> Iterator["Rewriter | NamedStore"]:
    from langgraph.store.base import BaseStore

    from sealpoint.admin.application import Application
    from sealpoint.admin.commands.rewrite.command import Rewriter
    from sealpoint.admin.items.stores import NamedStore

    provider = options.key_provider(keys, location)
    limits = Application.of(location).limits(options.limits(limit))
    with progress_bar(title) as progress:
        if isinstance(location, BaseStore):
            yield NamedStore(location, provider, dry_run, progress, chosen)
        else:
            yield Rewriter(location, provider, dry_run, limits, progress, chosen)


def _finish(report: "RewriteReport", verb: str, past: str, dry_run: bool) -> None:
    from sealpoint.cli import reports

    lines = reports.rewrite_lines(report, f"Would {verb}" if dry_run else past)
    finish(lines, reports.rewrite_advice(report, verb), is_clean=report.clean)
