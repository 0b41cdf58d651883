"""The application of docs/getting-started.md, taken from the page and run as it says."""

import re

import pytest

from tests.integrations.hosts.running import SECRET
from tests.support import servers

PAGE = (servers.ROOT / "docs" / "getting-started.md").read_text()
APP, WITH_WITNESS_AND_MEMORY = re.findall(r"```python\n(# app\.py\n.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("addition", ["", WITH_WITNESS_AND_MEMORY], ids=["first", "with options"])
def test_from_nothing_to_a_checked_application(site, postgres_url, monkeypatch, addition):
    monkeypatch.setenv("WITNESS_URL", servers.new_postgres_database(postgres_url))
    app = site.folder / "app.py"
    app.write_text(APP + addition)
    with site.serving("-m", "uvicorn", "app:app") as client:
        refund = {"amount": "49.90", "reason": SECRET}
        client.post("/refunds/17", **refund)
        clean = site.check("app:open_graph")
        assert clean.returncode == 0, clean
        assert f"```text\n{clean.stdout.splitlines()[-1]}\n```" in PAGE
        on = re.findall(r"^(\w.*?) +on ", clean.stdout, re.MULTILINE)
        assert on == ["allowlist", "seal", *(["witness", "sealed memory"] if addition else [])]
        tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
        assert [table for table in tables if site.shows(SECRET, table)] == []

        app.write_text(APP.replace('"review"', '"approve"') + addition)
        renamed = site.check("app:open_graph")
        assert renamed.returncode == 1
        assert "missing-node" in renamed.stdout

        assert client.post("/refunds/17/approve") == {"refund": refund, "approved": True}
        client.post("/refunds/18", **refund)
        site.sql("UPDATE checkpoint_blobs SET blob = set_byte(blob, 30, get_byte(blob, 30) # 1)")
        assert client.http.post("/refunds/18/approve").status_code == 409
