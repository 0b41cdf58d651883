"""Reports as text. All that comes from a store passes through `printable`."""

from collections import Counter
from collections.abc import Iterator

from sealpoint.admin.reports import (
    Finding,
    ItemFinding,
    Report,
    RewriteReport,
    ScanReport,
    TypeUse,
    VerifyReport,
)
from sealpoint.cli.terminal import plural
from sealpoint.keys.keyring import looks_like_tenant_key
from sealpoint.keys.provider import KeyProvider, listed_keys, root_of
from sealpoint.policy.names import TypeName, spell
from sealpoint.text import printable

_ORDER = {"blocked": 0, "allowed": 1, "safe": 2}
# These tend to hold for a whole store. Past a screenful, each thread gets one line.
_IN_BULK, _SCREENFUL = ("unsealed", "unopened"), 20


def likely_origin(use: TypeUse) -> str:
    return "no encoder writes this name" if use.suspicious else "likely an application class"


def scan_lines(report: ScanReport) -> Iterator[str]:
    yield from finding_lines(report)
    uses = sorted(report.types.values(), key=lambda use: (_ORDER[use.status], use.name))
    if uses:
        yield f"{'STATUS':<8} {'COUNT':>9} {'THREADS':>8}  TYPE"
    for use in uses:
        line = f"{use.status:<8} {use.count:>9,} {len(use.threads):>8,}  {spell(use.name)}"
        if use.status != "blocked":
            yield line
            continue
        yield f"{line}  ({likely_origin(use)})"
        threads = [f"'{printable(thread)}'" for thread in sorted(use.threads)[:20]]
        more = len(use.threads) - len(threads)
        rest = f" and {more:,} more (--format json lists all)" if more else ""
        yield f"{'':<29}in {', '.join(threads)}{rest}"
    faults = [plural(len(report.blocked), "blocked type")] if report.blocked else []
    faults += [f"{count:,} {kind}" for kind, count in report.counts.items()]
    yield from erased_lines(report)
    yield f"Scanned {plural(report.rows, 'row')}: {', '.join(faults) or 'clean'}."


def scan_advice(report: ScanReport, *, has_allowlist: bool) -> Iterator[str]:
    if report.blocked and not has_allowlist:
        yield "No allowlist was given, so only the safe set passes. Add --graph app:graph."
    yield from tenant_advice(report)
    if report.counts["unsealed"]:
        yield "Unsealed rows are expected until `seal` has run; --accept-unsealed passes them."
    if report.has_node_cache:
        yield "The file also holds a node cache, which was not read. See graph.clear_cache()."
    if any(use.name[0] == "__main__" for use in report.blocked):
        yield (
            "A script stored the classes of __main__. If it still runs as a script, list them in "
            "--allow-file. If it is now imported, give protect() renames= for them."
        )


def widening_advice(added: set[TypeName]) -> Iterator[str]:
    if added:
        names = ", ".join(map(spell, sorted(added)[:5])) + ", ..." * (len(added) > 5)
        yield (
            f"--graph and --allow-file pass {plural(len(added), 'type')} that the store's own "
            f"graph or saver would block: {names}."
        )


def verify_lines(report: VerifyReport, keys: KeyProvider, *, has_witness: bool) -> Iterator[str]:
    yield from finding_lines(report)
    root, others = root_of(keys), Counter(report.keys)
    for key in () if root is None else listed_keys(root) or [root.writing_key()]:
        role = " (the writing key)" if root and key == root.writing_key() else ""
        yield f"key {key.id}: {plural(others.pop(key.id, 0), 'record')}{role}"
    if others:
        yield f"{plural(len(others), 'other key')}: {plural(others.total(), 'record')}"
    yield from erased_lines(report)
    for key_id, count in report.missing_keys.most_common(20):
        yield f"key {key_id}: {plural(count, 'record')} (not in the keyring)"
    faults = [f"{count:,} {kind}" for kind, count in report.counts.items()]
    if has_witness:
        yield f"The witness has seen {plural(report.witnessed_threads, 'thread')}."
    yield from report.notes
    checked = [plural(report.rows, "record")] if report.rows or report.items is None else []
    checked += [] if report.items is None else [plural(report.items, "item")]
    yield f"Checked {' and '.join(checked)}: {', '.join(faults) or 'all authentic'}."


def rewrite_lines(report: RewriteReport, action: str) -> Iterator[str]:
    yield from finding_lines(report)
    if report.rows or report.items is None:
        yield f"{action} {plural(report.rows, 'row')} in {plural(report.threads, 'thread')}."
    if report.items is not None:
        yield f"{action} {plural(report.items, 'item')}."
    yield from report.notes
    if report.threads_without_tenant:
        threads = plural(report.threads_without_tenant, "thread")
        yield f"Kept {threads} under the root key, for want of a tenant."
    if report.rewrapped_keys:
        yield f"Rewrapped {plural(report.rewrapped_keys, 'item')} of the tenants' key store."
    yield from erased_lines(report)
    if report.already_unsealed:
        yield f"{plural(report.already_unsealed, 'thread')} had no seal to check."
    if report.skipped_threads:
        yield f"Left {plural(report.skipped_threads, 'thread')} unchanged, for the reasons above."
    if not report.old_bytes_erased:
        yield "The file is in use, so old plain text may remain. Run `seal` again when it is not."
    if report.has_node_cache:
        yield "The file also holds a node cache. Call graph.clear_cache(), then run `seal` again."


def rewrite_advice(report: RewriteReport, verb: str) -> Iterator[str]:
    if verb == "seal" and report.rows:
        yield "What the rows held now counts as authentic. `sealpoint scan app:graph` audits them."
    if verb == "unseal" and report.counts["unsealed"]:
        yield "If the application wrote those unsealed rows, pass --accept-unsealed."
    if report.left_to_do:
        yield report.left_to_do
    yield from repair_advice(report)


def repair_advice(report: Report) -> Iterator[str]:
    yield from tenant_advice(report)
    if report.counts["rollback"]:
        yield (
            "If a restore explains a rollback, `sealpoint repair --witness` accepts the thread as "
            "it is, and finished steps may run again. If nothing does, suspect a compromise."
        )
    failed = {type(f) for f in report.findings if f.kind in ("tampered", "damaged")}
    if Finding in failed:
        yield "`sealpoint repair` takes a thread that fails back to its newest authentic state."
    if ItemFinding in failed:
        yield "Put an item that fails again, or delete it, through the application's store."


def tenant_advice(report: Report) -> Iterator[str]:
    if any(map(looks_like_tenant_key, report.missing_keys)):
        yield "A missing key looks like a tenant's: pass the TenantKeys, as --keys app:keys."


def erased_lines(report: Report) -> Iterator[str]:
    if report.erased:
        yield f"Passed over {plural(report.erased, 'record')} of erased tenants."


def finding_lines(report: Report) -> Iterator[str]:
    in_bulk: Counter[tuple[str, str, str]] = Counter()
    singles = []
    for finding in report.findings:
        if finding.kind in _IN_BULK and report.counts[finding.kind] > _SCREENFUL:
            in_bulk[finding.kind, _group(finding), finding.detail] += 1
        else:
            singles.append(finding)
    for (kind, group, detail), count in in_bulk.items():
        rows = plural(count, "row")
        yield f"{kind}: {group}, {rows}: {printable(detail)}"
    for finding in singles:
        yield f"{finding.kind}: {where(finding)}: {printable(finding.detail, 400)}"
    if unlisted := report.counts.total() - len(report.findings):
        yield f"... and {plural(unlisted, 'more finding')}"


def _group(finding: Finding) -> str:
    if isinstance(finding, ItemFinding):
        return f"namespace '{printable(finding.namespace)}'"
    return f"thread '{printable(finding.thread_id)}'"


def where(finding: Finding) -> str:
    if isinstance(finding, ItemFinding):
        return f"{_group(finding)}, item '{printable(finding.item)}'"
    parts = {
        "namespace": finding.namespace,
        "checkpoint": finding.checkpoint_id,
        "channel": finding.channel,
    }
    named = (f", {label} {printable(value)}" for label, value in parts.items() if value)
    table = f" ({finding.table})" if finding.table else ""
    return f"{_group(finding)}{''.join(named)}{table}"
