import base64
import hashlib
import json
from pathlib import Path

import pytest
from fastapi import HTTPException
from fastapi.testclient import TestClient
from support import outputs
from web import story

from wmledger import Ledger, verify_receipt
from wmledger.integrity.merkle import verify_consistency
from wmledger.integrity.notes import open_checkpoint, open_note
from wmledger.model.events import ROLES
from wmledger.web.access import RateLimit
from wmledger.web.app import API, create_app
from wmledger.web.settings import Settings

STAFF = {"recorder", "analyst", "auditor", "admin"}
READERS = {"analyst", "auditor", "admin"}


def connect(world, ledger=None, **settings):
    client = TestClient(create_app(ledger or world.ledger, Settings(**settings)))

    def call(role, path, body=None, *, status=200, **options):
        headers = {"Authorization": f"Bearer {world.tokens.get(role, role)}"} if role else {}
        method = "GET" if body is None and "content" not in options else "POST"
        response = client.request(method, path, json=body, headers=headers, **options)
        assert response.status_code == status, (role, path, response.text)
        return response

    return call


@pytest.fixture
def world():
    with story() as world:
        yield world


@pytest.fixture
def call(world):
    return connect(world)


def test_every_route_with_every_role(location):
    with story(location) as world:
        call = connect(world)
        routes = {
            "/v1/generations": ({"recorder", "admin"}, {"deployment": "chat", "items": [{"text": "Hello."}]}),
            "/v1/edits": ({"recorder", "admin"}, {"position": world.generation, "text": "Rewritten."}),
            "/v1/detections": ({"analyst", "admin", "public"}, {"text": outputs()[20]}),
            "/v1/reviews": ({"analyst", "admin"}, {"position": world.late, "decision": "ours", "reason": "seen"}),
            "/v1/rotations": ({"admin"}, {"deployment": "chat", "overlap": "1d"}),
            "/v1/retirements": ({"admin"}, {"key": "chat/1"}),
            "/v1/compromises": ({"admin"}, {"key": "chat/1", "reason": "leaked", "valid_at": "2026-03-01"}),
            "/v1/keys": (STAFF, None),
            "/v1/coverage": (STAFF, None),
            "/v1/events": (READERS, None),
            "/v1/events/{position}": (STAFF, None),
            "/v1/events/{position}/lineage": (STAFF, None),
            "/v1/events/{position}/receipt": (STAFF, None),
            "/v1/verdicts": (READERS, None),
            "/v1/changes?since=@1": (READERS, None),
            "/v1/review-queue": (READERS, None),
            "/v1/verifier-key": (set(ROLES), None),
            "/v1/checkpoint": (STAFF, None),
            "/v1/consistency?old_size=1": (STAFF, None),
            "/metrics": (STAFF, None),
            "/health": ({*ROLES, None, "wml_unknown"}, None),
        }
        assert sorted(path.split("?")[0] for path in routes) == sorted(r.path for each in API for r in each.routes)
        for path, (allowed, body) in routes.items():
            for role in (None, "wml_unknown", *ROLES):
                before = world.ledger.point().known_position
                status = 200 if role in allowed else 403 if role in ROLES else 401
                call(role, path.format(position=world.matched), body, status=status)
                actors = {event.actor for event in world.ledger.log(after=before)}
                assert actors <= ({f"{role}-token"} if body and status == 200 else set())
                assert actors or not body or status != 200 or (path, role) == ("/v1/generations", "admin")
        world.ledger.verify()


def test_a_detection_has_the_fields_of_the_command_line(world, call, cli):
    text = f"🙂 Müller wrote this line first.\n{outputs()[1]}"
    Path("post.txt").write_text(text)
    [printed] = cli("detect", "post.txt", "--dry-run", "--valid-at", "2026-05-01", "--json").rows
    answer = call("analyst", "/v1/detections", {"text": text, "valid_at": "2026-05-01", "id": "post.txt"}).json()
    assert answer == printed | {"position": printed["known_position"] + 1}
    assert (answer["verdict"], answer["key"]) == ("matched", "chat/1")


def test_content_is_kept_only_when_an_analyst_asks(world, call):
    states = [
        world.ledger.show(call("analyst", "/v1/detections", {"text": outputs()[20], **more}).json()["position"])
        for more in ({}, {"retain": True})
    ]
    call("public", "/v1/detections", {"text": outputs()[20]})
    states.append(world.ledger.show(world.ledger.point().known_position))
    assert [each.content_state for each in states] == ["not_retained", "kept", "not_retained"]


def test_only_analysts_and_admins_see_content(world, call):
    for role in STAFF:
        for position in (world.generation, world.edit, world.matched):
            response = call(role, f"/v1/events/{position}")
            assert (response.json()["content"] is not None) == (role in ("analyst", "admin"))
        assert ("zebra" in response.text) == (response.json()["diff"] is not None) == (role in ("analyst", "admin"))


def test_the_public_gets_a_signed_verdict_and_nothing_else(call):
    text = outputs()[0]
    answer = call("public", "/v1/detections", {"text": text}).json()
    assert answer.keys() == {"verdict", "statement"}
    signed = open_note(answer["statement"], [call("public", "/v1/verifier-key").json()["verifier_key"]])
    assert signed.splitlines() == [
        "wmledger-statement/1",
        f"text sha256:{hashlib.sha256(text.encode()).hexdigest()}",
        "verdict matched",
        "detector wmledger-scorer/1",
        "time 2026-06-10T00:00:00Z",
    ]
    options = {"valid_at": "2026-02-01", "known_at": "@3", "deployment": "chat", "id": "x"}
    for name, value in (options | {"retain": True, "dry_run": True}).items():
        call("public", "/v1/detections", {"text": text, name: value}, status=403)
    call("public", "/v1/detections", {"text": text, "token_ids": [1, 2, 3]}, status=422)


def test_each_public_token_has_its_own_rate_limit(world):
    call, body = connect(world, public_rate=2), {"text": "Hello."}
    call("public", "/v1/detections", body)
    call("public", "/v1/detections", body)
    assert 0 < int(call("public", "/v1/detections", body, status=429).headers["Retry-After"]) <= 60
    call(world.ledger.create_token("another", "public").token, "/v1/detections", body)
    for _ in range(3):
        call("analyst", "/v1/detections", body)


def test_the_rate_limit_slides():
    limit = RateLimit(2, iter([0, 50, 59, 60, 61]).__next__)
    waits = []
    for _ in range(5):
        try:
            waits.append(limit.spend("one"))
        except HTTPException as error:
            waits.append(error.headers["Retry-After"])
    assert waits == [None, None, "1", None, "49"]


def test_a_token_revoked_elsewhere_stops_at_once(call):
    call("auditor", "/v1/events")
    with Ledger("wmledger.db") as other:
        other.revoke_token("auditor-token")
    call("auditor", "/v1/events", status=401)


def test_a_batch_is_idempotent_and_all_or_nothing(world, call):
    batch = {"deployment": "chat", "items": [{"id": f"b{i}", "text": outputs()[30 + i]} for i in range(3)]}
    first, again = (call("recorder", "/v1/generations", batch).json() for _ in range(2))
    assert [(row["key"], row["new"]) for row in first["items"]] == [("chat/1", True)] * 3
    assert again == first | {"items": [row | {"new": False} for row in first["items"]]}
    batch["items"] = [{"id": "fresh", "text": "Fine."}, {"id": "b0", "text": "Not what b0 said."}]
    assert [row["source"] for row in call("recorder", "/v1/generations", batch, status=422).json()["rows"]] == [
        "item 2"
    ]
    assert world.ledger.point().known_position == first["known_position"]


@pytest.mark.parametrize("path", ["/v1/events", "/v1/verdicts", "/v1/review-queue", "/v1/keys"])
def test_a_cursor_pins_what_was_known(world, call, path):
    world.ledger.rotate_key("chat", valid_at="2026-05-01")
    world.ledger.rotate_key("chat", valid_at="2026-09-01")
    whole, page = call("auditor", path).json(), call("auditor", path, params={"limit": 1}).json()
    world.ledger.compromise_key("chat/1", "leaked", valid_at="2026-01-05")
    world.ledger.detect(outputs()[21])
    world.clock.set("2026-10-01")
    rows = page["items"]
    while page["next"]:
        page = call("auditor", path, params={"limit": 1, "cursor": page["next"]}).json()
        assert page["known_position"] == whole["known_position"]
        rows += page["items"]
    assert rows == whole["items"]
    assert len(rows) > 1


def test_a_late_report_of_a_leak_changes_only_later_verdicts(world, call):
    may = call("auditor", "/v1/verdicts?valid_at=2026-05-31&known_at=2026-05-31").json()
    call("admin", "/v1/compromises", {"key": "chat/1", "reason": "leaked", "valid_at": "2026-03-01"})
    [row] = call("auditor", "/v1/changes?since=2026-05-31").json()["items"]
    assert (row["position"], row["original_verdict"], row["verdict"]) == (world.late, "watermarked", "untrusted")
    assert call("auditor", "/v1/verdicts?valid_at=2026-05-31&known_at=2026-05-31").json() == may


def test_receipts_and_checkpoints_check_out_offline(world, call):
    key = call("auditor", "/v1/verifier-key").json()["verifier_key"]
    receipt = call("auditor", f"/v1/events/{world.late}/receipt").content
    assert verify_receipt(receipt, key, outputs()[11]).position == world.late
    old = open_checkpoint(call("auditor", "/v1/checkpoint").json()["checkpoint"], [key])
    world.ledger.detect("One more.")
    new = open_checkpoint(call("auditor", "/v1/checkpoint").json()["checkpoint"], [key])
    proof = call("auditor", f"/v1/consistency?old_size={old.size}").json()["proof"]
    verify_consistency(old.size, old.root, new.size, new.root, [base64.b64decode(each) for each in proof])


def test_the_body_limit_holds_with_and_without_a_declared_length(world):
    call = connect(world, max_body_bytes=2000)
    fits, too_long = (json.dumps({"text": "a" * (size - 12)}).encode() for size in (2000, 2001))
    for body, status in ((fits, 200), (too_long, 413)):
        call("analyst", "/v1/detections", content=body, status=status)
        chunked = call("analyst", "/v1/detections", content=iter([body[:900], body[900:]]), status=status)
        assert "content-length" not in chunked.request.headers
    call(None, "/v1/detections", content=too_long, status=401)


def test_a_refusal_never_repeats_what_was_sent(call):
    secret = "hunter2 is private"
    for path, body in [
        ("detections", {"text": [secret]}),
        ("detections", {secret: 1}),
        ("detections", secret),
        ("detections", {"text": "a", "valid_at": secret}),
        ("detections", {"text": "a", "deployment": secret}),
        ("detections", {"text": secret, "values": [0.5]}),
        ("reviews", {"position": 1, "decision": secret, "reason": "a"}),
        ("generations", {"deployment": "chat", "items": [{"text": "a", "valid_at": secret}, {secret: secret}]}),
    ]:
        assert "hunter2" not in call("admin", f"/v1/{path}", body, status=422).text
    for raw in (b'{"text": "hunter2', b'{"text": "hunter2\xff"}', b'{"text": "hunter2\\ud800"}'):
        assert "hunter2" not in call("admin", "/v1/detections", content=raw, status=400).text
    call("admin", "/v1/generations", content=b'{"items": [{"text": ' + b"[" * 100_000, status=400)


def test_odd_parameters_are_the_callers_fault(location):
    with story(location) as world:
        call, huge = connect(world), "9" * 30
        cursor = base64.urlsafe_b64encode(f"[null,1,{huge}]".encode()).decode()
        for path in (
            *(f"events/{huge}", f"events/{huge}/receipt", "events/0", "events/%00", f"consistency?old_size={huge}"),
            *(f"events?known_at=@{huge}", f"events?valid_at={huge}", f"events?limit={huge}", f"keys?cursor={cursor}"),
            *("events?deployment=a%00b", "events?valid_at=%00", "events?cursor=é", "keys?valid_at=03/04/2026"),
        ):
            call("admin", f"/v1/{path}", status=422)
        call("admin", "/v1/edits", {"position": int(huge), "text": "a"}, status=422)
        call("admin", "/v1/detections", {"token_ids": [int(huge)]}, status=422)
        call("admin", "/v1/detections", {"text": "a", "id": "a\0"}, status=422)
        call("admin", "/v1/reviews", {"position": world.late, "decision": "ours", "reason": "a\0"}, status=422)
        call("admin", "/v1/events/999", status=404)
        call("admin", "/v1/events?deployment=chta", status=404)
        call("admin", "/v1/detections", {"text": "a", "valid_at": "2030-01-01"}, status=409)


def test_a_replica_without_the_master_key_audits_and_names_no_path(world, tmp_path):
    with Ledger("wmledger.db", master_key_file=tmp_path / "absent.key") as ledger:
        call = connect(world, ledger)
        assert len(call("auditor", "/v1/verdicts").json()["items"]) == 3
        assert "/" not in call("analyst", "/v1/detections", {"text": outputs()[0]}, status=503).text


def test_a_lost_database_is_down_and_is_not_named(world, call):
    assert call(None, "/health").json() == {"status": "up"}
    world.ledger.close()
    Path("wmledger.db").rename("moved.db")
    assert call(None, "/health", status=503).json() == {"status": "down"}
    assert "wmledger.db" not in call("auditor", "/v1/events", status=503).text


def test_metrics_count_by_route_and_verdict(world, call):
    call("analyst", "/v1/detections", {"text": outputs()[20]})
    call("auditor", "/v1/events/2")
    lines = call("auditor", "/metrics").text.splitlines()
    assert 'wmledger_detections_total{verdict="watermarked"} 1.0' in lines
    assert 'wmledger_requests_total{method="GET",route="/v1/events/{position}",status="200"} 1.0' in lines
    assert f"wmledger_log_position {world.ledger.point().known_position}.0" in lines
