"""The page in headless Chromium, over the files of a real pipe gate."""

import json
from contextlib import closing
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from tests.support.cli import ROOT, covenant

CONTRACTS = ROOT / "contracts"
SECRET = "s3cret"
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'

expect.set_options(timeout=30_000)


def shipment(**changes):
    record = {
        "shipment_id": str(uuid4()),
        "state": "packed",
        "customer": {"email": f"{SECRET}-{uuid4().hex}@example.com"},
        "lines": [{"sku": "A", "qty": 1}, {"sku": "B", "qty": 1}],
        "created_at": datetime.now(UTC).isoformat(),
    }
    return json.dumps(record | changes).encode() + b"\n"


def gate(folder, name, records):
    files = ["--dlq", folder / "dead.ndjson", "--stats", folder / f"{name}.json"]
    covenant("gate", "-c", CONTRACTS / f"{name}.yaml", *files, stdin=records)


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    bad = [
        *(shipment(state="returned") for _ in range(3)),
        shipment(customer={"email": SECRET}),
        shipment(lines=[{"sku": "A", "qty": 1}, {"sku": MARKUP, "qty": 0}], **{MARKUP: SECRET}),
    ]
    gate(folder, "shipments", b"".join([*(shipment() for _ in range(95)), *bad]))
    gate(folder, "orders", f"{MARKUP}\n".encode())
    return folder


@pytest.fixture
def page(browser, start_console, gated, monkeypatch):
    # The gates have ended, and would count as stopped part of the way through a test.
    monkeypatch.setattr("covenant_stream.console.counters._STALE_SECONDS", 3600)
    console = start_console(
        contracts=[CONTRACTS / "orders.yaml", CONTRACTS / "shipments.yaml"],
        consumers=[str(CONTRACTS / "consumers")],
        dlq_files=[gated / "dead.ndjson"],
        stats_files=[gated / "orders.json", gated / "shipments.json"],
    )
    complaints, requests = [], []
    with closing(browser.new_page(viewport={"width": 1280, "height": 960})) as page:
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{console.url}#contract=shipments")
        expect(page.get_by_role("option")).to_have_count(5)
        yield page
    assert complaints == []
    assert all(url.startswith(console.url) for url in requests)


def test_the_overview_and_its_charts(page):
    expect(page.get_by_role("heading", level=1)).to_have_text("shipmentsv2.1.0")
    expect(page.locator("#about")).to_contain_text("Owner logistics@example.com")
    expect(page.locator("#totals dd")).to_have_text(["100", "5", "0"])
    expect(page.locator("#consumers b")).to_have_text(["returns_desk", "receipt_mailer"])
    expect(page.locator("#violations button").first).to_have_text("stateallowedblocks3")
    expect(page.locator("#promises .row").first).to_have_text("max_violation_rate 0.015%Breached")
    expect(page.locator("#share-value")).to_have_text("5%")
    expect(page.locator("#throughput .curve").first).to_be_attached()
    page.locator("#throughput").press("ArrowLeft")
    expect(page.locator("#throughput-value")).to_contain_text(" at ")

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_keyboard_alone_finds_and_opens_a_letter(page):
    page.keyboard.press("/")
    page.keyboard.type("RETURNED")
    expect(page.get_by_role("option")).to_have_count(3)
    page.keyboard.press("Enter")
    expect(page.locator("mark")).to_have_text('"state": "returned",allowed')
    expect(page.locator("#letter")).to_contain_text("Row 97")
    page.keyboard.press("j")
    expect(page.locator("#letter")).to_contain_text("Row 96")
    page.reload()
    expect(page.locator("#letter")).to_contain_text("Row 96")
    expect(page.get_by_role("searchbox")).to_have_value("RETURNED")
    expect(page.get_by_role("option")).to_have_count(3)
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    expect(page.get_by_role("option")).to_have_count(5)


def test_markup_stays_text_and_sensitive_values_stay_hidden(page):
    page.locator("#violations button", has_text="lines[].qty").click()
    expect(page.get_by_role("option")).to_have_count(1)
    page.get_by_role("option").click()
    expect(page.locator("mark").first).to_have_text('"qty": 0min')
    expect(page.locator("pre")).to_contain_text("<script>document.title=1</script>")
    expect(page.locator("pre")).to_contain_text('"email": "(hidden)"')
    assert SECRET not in page.content()
    page.locator("#filter").click()
    expect(page.get_by_role("option")).to_have_count(5)
    page.get_by_role("searchbox").fill(SECRET)
    expect(page.locator("#list")).to_have_text("No dead letter matches.")

    page.get_by_role("searchbox").fill("")
    page.get_by_role("link", name="All contracts").click()
    page.get_by_role("link", name="orders.json").click()
    page.get_by_role("option", name="record_not_object").click()
    expect(page.locator("pre")).to_have_text(MARKUP)
    assert (page.locator("main img, main script").count(), page.title()) == (0, "orders · Covenant console")


def test_the_list_holds_still_while_a_letter_is_open(browser, start_console, tmp_path):
    console = start_console(dlq_files=[tmp_path / "dead.ndjson"])
    with closing(browser.new_page()) as page:
        page.goto(console.url)
        expect(page.get_by_role("alert")).to_contain_text("No such file")
        gate(tmp_path, "orders", b"first\n")
        page.get_by_role("link", name="Blocking orders").click()
        page.get_by_role("option").click()
        expect(page.locator("#problems")).to_be_empty()
        gate(tmp_path, "orders", b"second\n")
        expect(page.locator("#newer")).to_be_visible()
        assert page.get_by_role("option").count() == 1
        page.locator("#newer").click()
        expect(page.get_by_role("option")).to_have_count(2)
        expect(page.locator("pre")).to_have_text("first")
