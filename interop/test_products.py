"""Three real products, from their URL to a verdict, with every verdict confirmed by direct requests."""

import re

import pytest
import tomlkit

from direct_checks import DirectChecks
from direct_client import HANDSHAKE, DirectClient, get_text, is_served
from init_prompts import answer_init_prompts
from processes import get_check_verdicts, run_acceptance, run_cli
from product_operations import define_harper_operations, define_payload_operations, define_wagtail_operations
from products import start_product

TOPICS = "writing records|Another tenant|record type: (category|comment|note)|Other tools|to exclude|not to be offered"
NO_VERDICT = ("untested", "unsupported", "not_applicable")
WAGTAIL_OTHER_READS = ("whoami", "schema_list", "api_schema", "images_list", "documents_list", "redirects_list")
WAGTAIL_UPLOAD = {"title": "a", "filename": "a.gif", "content_base64": "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="}
WAGTAIL_OTHER_CREATIONS = {
    "images_create": WAGTAIL_UPLOAD,
    "documents_create": WAGTAIL_UPLOAD,
    "redirects_create": {"old_path": "/a", "redirect_link": "https://example.invalid/"},
    "sites_create": {"hostname": "example.invalid", "root_page_id": 3},
    "locales_create": {"language_code": "fr"},
}


def judge_product(url, accounts, directory, *options, values=frozendict(), additions=""):
    """Run `init`, add the TOML `additions`, then `doctor --fix` and `run`. Return the line count and the results."""
    typed = answer_init_prompts([url], directory, TOPICS, values, accounts["owner"])
    profile = tomlkit.parse((directory / "profile.toml").read_text()).unwrap()
    for table, entries in tomlkit.parse(additions).unwrap().items():
        profile[table] |= entries
    (directory / "profile.toml").write_text(tomlkit.dumps(profile))
    tokens = {f"MCP_{role.upper()}_TOKEN": account["token"] for role, account in accounts.items()}
    doctor = run_cli("doctor", "--fix", "profile.toml", cwd=directory, env=tokens, timeout=900)
    assert doctor.returncode == 0, doctor.stdout
    _, results = run_acceptance("profile.toml", *options, cwd=directory, env=tokens, timeout=1800)
    return len(typed) + len(re.findall(r"^[^#\[\n]", additions, re.M)), results


def assert_confirmed(results, url, accounts, operations, other_reads=()):
    """Each check's verdict, and each cell of the grid of tools by scenario, must be what direct requests find."""
    cells = {(row.tool, number): verdict for row in results.coverage for number, verdict in row.verdicts.items()}
    cells = {cell: verdict for cell, verdict in cells.items() if verdict not in NO_VERDICT}
    for revision in results.target.revisions:
        direct_verdicts, direct_cells = DirectChecks(url, accounts, revision, operations, other_reads).run()
        checks = (check for check in results.checks if check.revision in (revision, None))
        verdicts = {check.id: check.verdict for check in checks if check.verdict not in NO_VERDICT}
        assert verdicts == {check_id: direct_verdicts.get(check_id) for check_id in verdicts}
        assert cells == {cell: direct_cells.get(cell) for cell in cells}
        print(f"Confirmed in {revision}: {len(verdicts)} checks and {len(cells)} cells.")


def get_tested_tools(results):
    return {row.tool for row in results.coverage if row.status == "tested"}


def get_failed_checks(results):
    return {check.id for check in results.checks if check.verdict == "fail"}


@pytest.mark.parametrize("is_leaking", [False, True])
def test_payload(tmp_path, is_leaking):
    with start_product("payload", tmp_path, *["default-comment-update"] * is_leaking) as (url, accounts):
        line_count, results = judge_product(url, accounts, tmp_path, *["--scenario=4"] * is_leaking)
        assert_confirmed(results, url, accounts, define_payload_operations())
    assert get_failed_checks(results) == {"isolation.update" if is_leaking else "schema.bad-arguments"}
    assert get_check_verdicts(results, "isolation.create") == {"warn"}
    if not is_leaking:
        assert (line_count, len(get_tested_tools(results)), len(results.coverage)) == (0, 12, 12)


def test_harper(tmp_path):
    with start_product("harper", tmp_path) as (url, accounts):
        line_count, results = judge_product(url, accounts, tmp_path)
        assert_confirmed(results, url, accounts, define_harper_operations())
    assert (line_count, len(get_tested_tools(results)), len(results.coverage)) == (0, 10, 10)
    assert get_failed_checks(results) == {"schema.bad-arguments"}


def test_wagtail(tmp_path):
    with start_product("wagtail", tmp_path) as (url, accounts):
        values = {f"{role}'s value for parent_id": account["parent_id"] for role, account in accounts.items()}
        values |= {"type of a test page": "content.Article", "are not tested": "Not granted."}
        additions = (tmp_path / "wagtail" / "entries.toml").read_text()
        line_count, results = judge_product(url, accounts, tmp_path, values=values, additions=additions)
        for account in accounts.values():
            client = DirectClient(url, HANDSHAKE, f"Bearer {account['token']}", [])
            listing = client.call_tool("pages_list", {})
            assert is_served(listing) and "mcpa" not in listing.text
            # A tenant can own nothing but pages.
            for tool, arguments in WAGTAIL_OTHER_CREATIONS.items():
                assert "Forbidden (403)" in get_text(client.call_tool(tool, arguments)), tool
        assert_confirmed(results, url, accounts, define_wagtail_operations(), WAGTAIL_OTHER_READS)
    rows = [row for row in results.coverage if row.tool.startswith("pages_") or row.tool == "api_call"]
    assert (line_count, len(rows), len(results.coverage)) == (15, 18, 60)
    assert {(row.status, row.verdicts[1], row.verdicts[4]) for row in rows} == {("tested", "pass", "pass")}
    assert not get_failed_checks(results)
