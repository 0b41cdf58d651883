"""A scan report as JSON or SARIF 2.1.0. Both are ASCII, so no stored text acts on a terminal."""

import json
import re
from dataclasses import asdict
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from sealpoint.cli.reports import verdict, where
from sealpoint.cli.terminal import plural
from sealpoint.policy.names import spell
from sealpoint.stores.opening import sqlite_path
from sealpoint.stores.reports import ScanReport

_RULES = {
    "blocked-type": ("warning", "The store names a type that is not allowed."),
    "suspicious-name": ("error", "The store names something that no encoder writes."),
    "pickle": ("error", "A row is a pickle."),
    "method-call": ("error", "A row asks for a method call."),
    "damaged": ("error", "A row cannot be parsed."),
    "tampered": ("error", "A sealed row fails authentication."),
    "unsealed": ("error", "A row has no seal, in a store that has sealed rows."),
    "unopened": ("warning", "A row could not be opened, and so was not inspected."),
}
_MARKUP = re.compile(r"[\\\[\]<>`*]")


def as_json(report: ScanReport) -> str:
    types = [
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
    return _dump(
        {
            "clean": report.clean,
            "rows": report.rows,
            "types": types,
            "findings": [asdict(finding) for finding in report.findings],
            "finding_counts": report.counts,
            "keys": report.keys,
        }
    )


def as_sarif(report: ScanReport, location: str) -> str:
    path = sqlite_path(location)
    uri = quote(path.as_posix()) if path else "postgres"  # The URL may hold a password.
    results = [
        _result(
            "suspicious-name" if use.suspicious else "blocked-type",
            f"{spell(use.name)} is blocked ({verdict(use)}): {plural(use.count, 'use')} "
            f"in {plural(len(use.threads), 'thread')}.",
            uri,
            sorted(use.threads),
        )
        for use in report.blocked
    ]
    results += [
        _result(finding.kind, f"{finding.detail}: {where(finding)}.", uri, [finding.thread_id])
        for finding in report.findings
    ]
    rules = [{"id": rule, "shortDescription": {"text": text}} for rule, (_, text) in _RULES.items()]
    driver = {"name": "sealpoint", "version": version("sealpoint"), "rules": rules}
    return _dump(
        {
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{"tool": {"driver": driver}, "results": results}],
        }
    )


def _result(rule: str, message: str, uri: str, threads: list[str]) -> dict[str, Any]:
    # SARIF reads [text](target) in a message as a link, and {0} as a placeholder.
    text = _MARKUP.sub(r"\\\g<0>", message).replace("{", "{{").replace("}", "}}")
    return {
        "ruleId": rule,
        "level": _RULES[rule][0],
        "message": {"text": text},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}}}],
        "properties": {"threads": threads},
    }


def _dump(document: object) -> str:
    return json.dumps(document, indent=2).replace("\x7f", "\\u007f")
