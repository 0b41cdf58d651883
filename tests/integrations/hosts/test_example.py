from tests.integrations.hosts.running import SEALED_TABLES, SECRET
from tests.support.servers import ROOT

EXAMPLE = ("-m", "uvicorn", "--app-dir", ROOT / "examples", "refunds:app")


def test_the_refund_desk(site):
    refund = {"customer": "ada", "amount": "49.90", "reason": SECRET}
    with site.serving(*EXAMPLE) as client:
        for order in ("17", "18"):
            assert client.post(f"/refunds/{order}", **refund)["status"] == "waiting"
        assert client.http.post("/refunds/17", json=refund).status_code == 409
    checked = site.check(f"{ROOT}/examples/refunds.py:open_graph")
    assert checked.stdout.endswith("2 threads (2 paused): clean.\n"), checked
    with site.serving(*EXAMPLE) as client:
        decided = client.post("/refunds/17/decision", approved=True)
        assert decided == {"order": "17", "refund": refund, "status": "approved"}
        assert client.http.get("/customers/ada/refunds").json() == {
            "17": {"amount": "49.90", "reason": SECRET, "status": "approved"}
        }
        assert [table for table in SEALED_TABLES if site.shows(SECRET, table)] == []

        assert client.http.post("/refunds/17/decision", json={"approved": True}).status_code == 404
        site.sql("UPDATE checkpoint_blobs SET blob = set_byte(blob, 30, get_byte(blob, 30) # 1)")
        assert client.http.post("/refunds/18/decision", json={"approved": True}).status_code == 409
