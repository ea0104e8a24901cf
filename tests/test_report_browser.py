import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from mcp_acceptance.reports import comparison, history
from mcp_acceptance.reports.output import write_output
from sample_results import make_covered, make_hostile, make_outage, make_results

pytestmark = pytest.mark.browser

CHROMIUM = shutil.which("chromium")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SCREENS = {"desktop": {"width": 1280, "height": 720}, "phone": {"width": 390, "height": 844}}
REJECTED = make_results({"isolation.search": "fail", "timeout": "untested", "idempotency": "unsupported"})
PAGES = {
    "accepted": lambda: make_results(),
    "rejected": lambda: REJECTED,
    "5 tools": lambda: make_covered(5, excluded=1, unmapped=1, leaking=["export_ticket_1"]),
    "500 tools": lambda: make_covered(500, excluded=40, unmapped=30, untested=2, leaking=["close_ticket_402"]),
    "hostile": lambda: make_hostile(),
    "company": lambda: make_results({"acme.residency": "fail"}, sections=["acme", "a-long-company-prefix"]),
    "comparison": lambda: comparison.build_comparison(
        [REJECTED, make_covered(53, excluded=5, name="Globex"), make_hostile()]
    ),
    "history": lambda: history.build_history(
        [REJECTED, make_outage(night=1), *(make_results(night=n) for n in range(2, 14))]
    ),
}


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a report, and afterwards asserts that it logged nothing and requested nothing but itself."""
    path = tmp_path / "report.html"
    events = []

    def open_report(report, screen, **options):
        write_output(report, None, path)
        page = browser.new_page(viewport=SCREENS[screen], offline=True, **options)
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error.message))
        page.goto(path.as_uri())
        return page

    yield open_report
    for context in browser.contexts:
        context.close()
    assert events == [path.as_uri()]


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("name", PAGES)
def test_each_page_opens_cleanly_and_fits_the_screen(open_report, name, screen):
    page = open_report(PAGES[name](), screen)

    # Passed checks are most of the layout time, and those of one scenario stand for the rest.
    details = page.locator("#scenario-0 details, details:not(:has(> summary > .pass))")
    details.evaluate_all("elements => elements.forEach(element => element.open = true)")

    assert page.evaluate("document.documentElement.scrollWidth") <= SCREENS[screen]["width"]
    assert page.locator("script, img").count() == 0
    assert page.locator("h1").is_visible()


@pytest.mark.parametrize("screen", SCREENS)
def test_the_first_screen_has_the_decision_the_scenarios_and_the_exceptions(open_report, screen):
    page = open_report(REJECTED, screen)

    for part in ("#decision", "#coverage", "#scenarios", "#exceptions"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] <= SCREENS[screen]["height"], part
    verdicts = page.locator("#scenarios .badge").all_inner_texts()
    assert len(verdicts) == 12
    assert [verdicts[number] for number in (4, 7, 8)] == ["✗ Failed", "○ Not tested", "∅ Not offered"]


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize(
    ("name", "summary", "tool"),
    [
        ("5 tools", "3 of 5 tools tested, 1 excluded", "export_ticket_1"),
        ("500 tools", "428 of 500 tools tested, 40 excluded", "close_ticket_402"),
    ],
)
def test_the_first_screen_leads_to_the_failing_tool_and_its_finding(open_report, screen, name, summary, tool):
    page = open_report(PAGES[name](), screen, java_script_enabled=False)

    for text in (summary, "Not granted to agents.", "mcp-acceptance init 'my profiles/acme.toml'"):
        expect(page.get_by_text(text).first).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name=summary).click()
    first_row = page.locator("#tools tbody tr").first
    expect(first_row).to_be_in_viewport(ratio=1)
    expect(first_row).to_contain_text(tool)
    first_row.get_by_role("link", name="Tenant isolation: Failed").click()
    assert {"Critical", tool} <= set(page.locator("article:target").inner_text().split())


@pytest.mark.parametrize("screen", SCREENS)
def test_a_long_grid_keeps_its_headings_above_their_columns(open_report, screen):
    group = open_report(PAGES["500 tools"](), screen).locator(".tool-group").last
    group.locator("summary").click()

    cell, heading = group.locator("tbody tr").nth(300).locator("td").last, group.locator("thead th").last
    cell.scroll_into_view_if_needed()

    expect(heading).to_be_in_viewport()
    assert heading.bounding_box()["x"] == pytest.approx(cell.bounding_box()["x"], abs=1)


def test_a_hostile_tool_name_is_shown_as_text(open_report):
    page = open_report(make_hostile(), "phone")

    assert "<script>window.hacked=1</script>" in page.locator("#tools tbody th").first.inner_text()
    assert page.evaluate("window.hacked") is None


def test_print_shows_every_tool_the_profile_and_the_signature_block(open_report):
    page = open_report(make_covered(30), "desktop")

    page.emulate_media(media="print")

    for selector in ("#tools tbody tr", "#profile pre", "#signature .signer"):
        assert page.locator(selector).last.evaluate("element => element.checkVisibility()"), selector
    assert "5e" * 32 in page.locator("#signature").inner_text()


def test_the_evidence_can_be_reached_by_keyboard_without_scripts(open_report):
    page = open_report(REJECTED, "desktop", java_script_enabled=False)
    response = page.locator("article pre").nth(1)
    assert not response.is_visible()

    page.get_by_role("link", name="Findings").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")

    assert response.is_visible()
    assert "subject: mk7f3a9c" in response.inner_text()


def test_a_passed_check_labels_its_controls(open_report):
    check = open_report(REJECTED, "desktop").locator("#scenario-4 > details").first

    check.locator("summary").first.click()
    check.get_by_text("3 exchanges, including 2 controls").first.click()

    assert check.locator(".role:visible").all_inner_texts() == ["Control", "Attempt", "Control"]


def test_print_shows_the_evidence_of_findings(open_report):
    page = open_report(REJECTED, "desktop")

    page.emulate_media(media="print")

    assert page.locator("article pre").first.evaluate("element => element.checkVisibility()")
    assert not page.locator("nav").is_visible()
