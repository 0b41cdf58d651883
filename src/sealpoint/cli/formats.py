"""Reports as JSON or SARIF 2.1.0. Both are ASCII, so no stored text acts on a terminal."""

import hashlib
import json
import re
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import sealpoint
from sealpoint.admin.reports import Report, ScanReport, VerifyReport
from sealpoint.backends.locations import label_of
from sealpoint.cli.importing import names_object
from sealpoint.cli.reports import likely_origin, where
from sealpoint.cli.terminal import plural
from sealpoint.policy.names import spell


class _Rule(NamedTuple):
    level: str
    description: str
    help: str


_LOOK = "Look at the thread with `sealpoint show`, and find out who can write to the store."
_RULES = {
    "blocked-type": _Rule(
        "warning",
        "The store names a type that is not allowed.",
        "If it is the application's class, declare it in the graph's state or pass it to "
        f"protect(allow=...). Otherwise: {_LOOK}",
    ),
    "suspicious-name": _Rule("error", "The store names something that no encoder writes.", _LOOK),
    "pickle": _Rule("error", "A row is a pickle.", f"A pickle can run any code. {_LOOK}"),
    "method-call": _Rule("error", "A row asks for a method call.", _LOOK),
    "damaged": _Rule("error", "A row cannot be parsed.", "Restore it, or run `sealpoint repair`."),
    "tampered": _Rule(
        "error", "A sealed row fails authentication.", f"{_LOOK} Then run `sealpoint repair`."
    ),
    "unsealed": _Rule(
        "error",
        "A row has no seal, in a store that has sealed rows.",
        f"If it predates sealing, run `sealpoint seal`. Otherwise: {_LOOK}",
    ),
    "unreached": _Rule(
        "warning",
        "Part of the store could not be listed, and so was not inspected.",
        "Make the saver's list() take a config without a thread or a namespace.",
    ),
    "unopened": _Rule(
        "warning",
        "A row could not be opened, and so was not inspected.",
        "Pass the application's keys with --keys, or set LANGGRAPH_AES_KEY.",
    ),
}
_MARKUP = re.compile(r"[\\\[\]<>`*]")
_MOST_RESULTS = 25_000  # GitHub refuses a run with more.
_MOST_THREADS = 100
_NO_LINES = {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1}


def as_json(report: Report) -> str:
    document: dict[str, Any] = {"clean": report.clean, "rows": report.rows}
    if isinstance(report, ScanReport):
        document["types"] = [
            {
                "type": ":".join(name),
                "module": name[0],
                "name": name[1],
                "status": use.status,
                "suspicious": use.suspicious,
                "count": use.count,
                "threads": sorted(use.threads),
            }
            for name, use in sorted(report.types.items())
        ]
        document["has_node_cache"] = report.has_node_cache
    if isinstance(report, VerifyReport):
        document["witnessed_threads"] = report.witnessed_threads
        document["items"], document["notes"] = report.items, report.notes
    return as_ascii_json(
        {
            **document,
            "findings": [asdict(finding) for finding in report.findings],
            "finding_counts": report.counts,
            "keys": report.keys,
            "missing_keys": report.missing_keys,
            "erased": report.erased,
        }
    )


def as_sarif(report: ScanReport, location: str) -> str:
    uri = _uri(location if names_object(location) else label_of(location))
    results = [
        _result(
            "suspicious-name" if use.suspicious else "blocked-type",
            f"{spell(use.name)} is blocked ({likely_origin(use)}): {plural(use.count, 'use')} "
            f"in {plural(len(use.threads), 'thread')}.",
            uri,
            sorted(use.threads)[:_MOST_THREADS],
            use.name,
        )
        for use in report.blocked
    ]
    results += [
        _result(one.kind, f"{one.detail}: {where(one)}.", uri, [one.thread_id], astuple(one))
        for one in dict.fromkeys(report.findings)
    ]
    results.sort(key=lambda result: result["level"] != "error")
    rules = [
        {
            "id": name,
            "shortDescription": {"text": rule.description},
            "fullDescription": {"text": rule.description},
            "help": {"text": rule.help},
            "defaultConfiguration": {"level": rule.level},
            "properties": {"tags": ["security"]},
        }
        for name, rule in _RULES.items()
    ]
    unlisted = report.counts.total() - len(report.findings)
    run = {
        "tool": {"driver": {"name": "sealpoint", "version": sealpoint.__version__, "rules": rules}},
        "results": results[:_MOST_RESULTS],
        "properties": {"resultsLeftOut": unlisted + max(0, len(results) - _MOST_RESULTS)},
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return as_ascii_json({"$schema": schema, "version": "2.1.0", "runs": [run]})


def _uri(label: str) -> str:
    """Return a store's URI. Code scanning takes a relative one from the repository's root."""
    path = Path(label)
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")


def _result(
    rule: str, message: str, uri: str, threads: list[str], identity: object
) -> dict[str, Any]:
    # SARIF reads [text](target) in a message as a link, and {0} as a placeholder.
    text = _MARKUP.sub(r"\\\g<0>", message).replace("{", "{{").replace("}", "}}")
    fingerprint = hashlib.sha256(json.dumps([rule, identity]).encode()).hexdigest()[:32]
    return {
        "ruleId": rule,
        "level": _RULES[rule].level,
        "message": {"text": text},
        "locations": [
            {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": _NO_LINES}}
        ],
        # The only fingerprint that GitHub uses to tell a finding from one scan to the next.
        "partialFingerprints": {"primaryLocationLineHash": f"{fingerprint}:1"},
        "properties": {"threads": threads},
    }


def as_ascii_json(document: object) -> str:
    return json.dumps(document, indent=2).replace("\x7f", "\\u007f")
