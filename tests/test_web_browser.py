"""The console in Chromium."""

import os
import shutil

import pytest
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect, sync_playwright
from support import outputs
from web import serving, story

from wmledger import verify_receipt
from wmledger.web.app import create_app

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = '</textarea></div><img src="/planted" id="planted"><script>document.title = "planted"</script>'


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=FLAGS) as browser:
        yield browser


@pytest.fixture
def world():
    with story() as world, serving(create_app(world.ledger)) as world.url:
        yield world


@pytest.fixture
def page(browser, world):
    """Fails its test if a page asks another host for anything, or breaks its own content policy."""
    requests, messages = [], []
    with browser.new_context(base_url=world.url) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        yield page
    assert all(url.startswith("http://127.0.0.1:") for url in requests)
    assert not [message for message in messages if "Content Security Policy" in message]


def sign_in(page, world, role, path="/"):
    page.context.clear_cookies()
    page.goto(path)
    page.get_by_label("Token").fill(world.tokens[role])
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator(".who")).to_contain_text(f"{role}-token")


def test_the_leaked_key_story_and_a_review(page, world):
    sign_in(page, world, "admin")
    page.get_by_role("combobox").select_option("chat/1")
    page.get_by_label("Leaked from").fill("1 March 2026")
    page.get_by_label("Reason").fill("found in a public repository")
    page.get_by_role("button", name="Record the leak").click()
    expect(page.locator("#altered tbody tr")).to_have_count(1)
    expect(page.locator("#altered tbody tr")).to_contain_text("watermarked → untrusted april-post")
    page.get_by_role("link", name="Keys").click()
    expect(page.locator(".timeline rect.compromised")).to_be_visible()

    sign_in(page, world, "auditor", f"/events/{world.late}")
    expect(page.locator("#result .badge")).to_have_text("untrusted")
    page.get_by_label("Known at").fill("2026-05-31")
    page.get_by_role("button", name="Go").click()
    expect(page.locator("#result .badge")).to_have_text("watermarked")
    expect(page.locator("#point")).to_contain_text(f"@{world.matched}")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download receipt").click()
    receipt = download.value.path().read_bytes()
    assert verify_receipt(receipt, world.ledger.status().verifier_key, outputs()[11]).verdict == "watermarked"
    page.get_by_role("link", name="Keys").click()
    assert "known_at=2026-05-31" in page.url
    expect(page.locator("tbody .badge")).to_have_text("active")

    sign_in(page, world, "analyst", "/reviews")
    expect(page.locator("tbody tr").first).to_contain_text("Restated since, untrusted")
    page.get_by_role("link", name="Open").first.click()
    page.get_by_label("Not ours").check()
    page.get_by_label("Reason").fill("posted by the account that leaked the key")
    page.get_by_role("button", name="Record decision").click()
    expect(page.locator(".decision")).to_contain_text("not ours")
    expect(page.locator("#result .badge")).to_have_text("untrusted")
    assert world.ledger.show(world.late).verdict.review.reviewer == "analyst-token"
    page.get_by_role("link", name="Review queue").click()
    expect(page.locator("tbody")).not_to_contain_text("april-post")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.goto("/reviews").status == 401


def test_a_pasted_text_shows_its_spans_diff_and_lineage(page, world):
    text = "\n".join(["🙂" * 40, *outputs("vllm")[:4], outputs()[0].replace(" the ", " zebra ", 1)])
    expected = world.ledger.detect(text, dry_run=True)
    sign_in(page, world, "analyst")
    page.locator("textarea").fill(text)
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#result .badge")).to_have_text("matched")
    assert page.locator("#text").text_content() == text
    assert expected.spans[0].start > 40
    assert page.locator("#text mark").all_text_contents() == [text[span.start : span.end] for span in expected.spans]
    assert "zebra" in "".join(page.locator("#diff ins").all_text_contents())
    expect(page.locator("#lineage")).to_contain_text("newsdesk")
    expect(page.locator("#result")).to_contain_text("not kept")


def test_markup_stays_text_and_every_page_fits_a_phone(page, world):
    ledger, text = world.ledger, f"{MARKUP} {outputs()[0]}"
    edit = ledger.edit(world.generation, f"{text} {MARKUP}", editor=MARKUP, reason=MARKUP).position
    found = ledger.acting_as(MARKUP).detect({"id": MARKUP, "text": f"{MARKUP} {outputs()[12]}"}).position
    ledger.review(found, "unsure", MARKUP)
    ledger.compromise_key("chat/1", MARKUP, valid_at="2026-03-01")
    page.set_viewport_size({"width": 375, "height": 700})
    sign_in(page, world, "admin", "/detect")

    def check(shows_markup=True):
        assert page.locator("#planted, script").count() == 0
        assert (MARKUP in page.locator("main").text_content()) == shows_markup, page.url
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, page.url

    page.locator("textarea").fill(text)
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#result")).to_be_visible()
    check()
    for path in ("/log", "/verdicts", "/changes", "/reviews", "/report", f"/events/{edit}", f"/events/{found}"):
        page.goto(path)
        check()
    for path in ("/keys", "/coverage", f'/log?known_at=">{MARKUP.replace("&", "")}'):
        page.goto(path)
        check(shows_markup=False)


def test_another_origin_cannot_send_a_form(page, world):
    """Another port is the same site, so the cookie is sent: the form's own defences are what is tested."""
    other = FastAPI()
    form = f"""<form method="post" action="{world.url}/events/{world.late}/review">
        <input name="decision" value="ours"><input name="reason" value="not mine"><button>Send</button></form>"""
    other.get("/")(lambda: HTMLResponse(form))
    sign_in(page, world, "analyst")
    with serving(other) as url:
        page.goto(url)
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_have_text("this form was sent from another site")
    assert world.ledger.show(world.late).verdict.review is None
