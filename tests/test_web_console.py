import html
import re

import pytest
from fastapi.testclient import TestClient
from support import outputs
from web import story

from wmledger.model.events import ROLES
from wmledger.model.findings import Evidence, Span
from wmledger.web.app import CONSOLE, create_app
from wmledger.web.console.wording import p_value, pieces
from wmledger.web.settings import Settings

STAFF = {"recorder", "analyst", "auditor", "admin"}
READERS = {"analyst", "auditor", "admin"}
PAGES = ["/keys", "/coverage", "/detect", "/reviews", "/verdicts", "/changes", "/log", "/report"]


@pytest.fixture
def world():
    with story() as world:
        world.app = create_app(world.ledger)
        yield world


def signed_in(world, role):
    client = TestClient(world.app, cookies={"wmledger_token": world.tokens[role]} if role else None)
    found = re.search(r'name="form_key" value="(\w+)"', client.get("/keys").text)
    return client, {"form_key": found[1] if found else ""}


def forms():
    return {
        "/detect": ({"analyst", "admin"}, {"text": outputs()[20]}),
        "/events/{position}/review": ({"analyst", "admin"}, {"decision": "ours", "reason": "seen"}),
        "/keys/compromise": ({"admin"}, {"key": "chat/1", "leaked_at": "2026-03-01", "reason": "leaked"}),
    }


def test_every_page_and_form_with_every_role(world):
    pages = {
        **dict.fromkeys(["/", "/keys", "/coverage", "/events/{position}", "/events/{position}/receipt"], STAFF),
        **dict.fromkeys(["/reviews", "/verdicts", "/changes", "/log", "/report"], READERS),
        "/detect": {"analyst", "admin"},
        "/login": {*ROLES, None},
    }
    listed = {("GET", path) for path in pages} | {("POST", path) for path in (*forms(), "/login", "/logout")}
    assert listed == {(method, r.path) for each in CONSOLE for r in each.routes for method in r.methods}
    for role in (None, *ROLES):
        (client, key), refusal = signed_in(world, role), 403 if role else 401
        for path, allowed in pages.items():
            page = client.get(path.format(position=world.matched))
            assert page.status_code == (200 if role in allowed else refusal), (role, path)
            assert "default-src 'none'" in page.headers["Content-Security-Policy"]
            assert ("zebra" in page.text) == (path == "/events/{position}" and role in ("analyst", "admin"))
            assert role in STAFF or "chat/1" not in page.text
        for path, (allowed, fields) in forms().items():
            before = world.ledger.point().known_position
            page = client.post(path.format(position=world.late), data=fields | key)
            assert page.status_code == (200 if role in allowed else refusal), (role, path)
            assert [event.actor for event in world.ledger.log(after=before)] == [f"{role}-token"] * (role in allowed)
        assert client.post("/logout", data=key).status_code == (200 if role in STAFF else 403)
        login = client.post("/login", data={"token": world.tokens.get(role, "wml_unknown")}, follow_redirects=False)
        assert login.status_code == (303 if role in STAFF else refusal)
        assert ("set-cookie" in login.headers) == (role in STAFF)


def test_forms_need_the_sessions_key_and_our_origin(world):
    (client, key), (_, other_key) = signed_in(world, "admin"), signed_in(world, "analyst")
    before, elsewhere = world.ledger.point(), [{"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
    for path, (_, fields) in forms().items():
        for extra, headers in [({}, {}), (other_key, {}), *((key, each) for each in elsewhere)]:
            assert (
                client.post(path.format(position=world.late), data=fields | extra, headers=headers).status_code == 403
            )
    assert client.post("/login", data={"token": world.tokens["admin"]}, headers=elsewhere[0]).status_code == 403
    assert client.post("/v1/detections", json={"text": "A cookie is not a bearer token."}).status_code == 401
    assert world.ledger.point() == before


def test_signing_in_sets_a_guarded_cookie_and_stays_on_this_site(world):
    client = TestClient(create_app(world.ledger, Settings(https=True)), follow_redirects=False)
    for wanted, reached in [("/log?known_at=@3", "/log?known_at=@3"), ("//other.invalid", "/"), ("/\\x.invalid", "/")]:
        response = client.post("/login", data={"token": world.tokens["auditor"], "wanted": wanted})
        assert response.headers["location"] == reached
    assert {"httponly", "samesite=strict", "secure"} <= set(response.headers["set-cookie"].lower().split("; "))


def test_every_page_has_both_dates_and_its_links_keep_them(world):
    client, _ = signed_in(world, "admin")
    for path in [*PAGES, "/events/2"]:
        page = html.unescape(client.get(path, params={"valid_at": "2026-03-03", "known_at": "@9"}).text)
        assert '<input name="valid_at" value="2026-03-03"' in page
        assert '<input name="known_at" value="@9"' in page
        assert "known at <b>@9</b>" in page
        assert all(f'href="{other}?valid_at=2026-03-03&known_at=@9"' in page for other in PAGES)
        for odd in ({"known_at": "@0"}, {"valid_at": "1970-01-01"}, {"valid_at": "9000-01-01"}):
            assert client.get(path, params=odd).status_code == (404 if "events" in path and "@0" in str(odd) else 200)
        refused = client.get(path, params={"valid_at": "03/04/2026"})
        assert refused.status_code == 422
        assert '<input name="valid_at" value="03/04/2026"' in refused.text
    for event in world.ledger.log():
        assert client.get(f"/events/{event.position}").status_code == 200


def test_the_log_pages_back_through_a_pinned_point(world):
    world.ledger.record("chat", [f"Line {i}." for i in range(60)])
    client, _ = signed_in(world, "auditor")
    size, first = world.ledger.point().known_position, client.get("/log?known_at=2026-12-01").text
    second = client.get(html.unescape(re.search(r'href="([^"]+)">Older', first)[1])).text
    assert re.findall(r'<td><a class="position"[^>]+>#(\d+)', first + second) == [str(n) for n in range(size, 0, -1)]
    assert f"known_at=@{size}" in second


def test_a_check_with_earlier_knowledge_records_nothing(world):
    (client, key), before = signed_in(world, "analyst"), world.ledger.point()
    page = client.post("/detect?known_at=@2", data={"text": outputs()[0]} | key).text
    assert 'class="result watermarked"' in page
    assert world.ledger.point() == before


def test_a_restated_verdict_is_shown_with_the_alpha_that_decides_it(world):
    world.ledger.set_policy(alpha=1e-50, valid_at="2026-04-01")
    page = signed_in(world, "auditor")[0].get(f"/events/{world.late}").text
    assert 'class="result not_detected"' in page
    assert "a mark counts at 1e-50 or less" in page


def test_no_evidence_is_not_called_human(world):
    client, key = signed_in(world, "analyst")
    page = client.post("/detect", data={"text": outputs("vllm")[0]} | key).text
    verdict = re.search(r'<section class="result not_detected".*?</section>', page, re.DOTALL)[0]
    assert "no evidence" in verdict
    assert "human" not in verdict


def test_overlapping_spans_give_each_character_once():
    evidence = [Evidence("a/1", -9, 1, 1, spans=(Span(1, 4, "a/1"), Span(2, 3, "a/1"), Span(3, 5, "b/1")))]
    assert [each for each in pieces("🙂bcdef", evidence) if each[0]] == [
        ("🙂", None),
        ("bcd", "a/1"),
        ("e", "b/1"),
        ("f", None),
    ]


def test_p_values_beyond_a_floats_range_are_spelled():
    assert [p_value(x) for x in (0, -2, -4.001, -4.5, -1000)] == ["1", "0.01", "1×10⁻⁴", "3×10⁻⁵", "1×10⁻¹⁰⁰⁰"]
