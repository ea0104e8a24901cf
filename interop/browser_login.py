"""Runs `mcp-acceptance login` and completes oidc-provider's sign-in pages in Chromium."""

import re
import shutil
import subprocess
from collections.abc import Mapping

from playwright.sync_api import Page, sync_playwright

from processes import COMMAND, build_environment
from server_examples import RunningExample

ACCOUNTS = {"outsider": "globex-tester"}
# The issuer's pages request an external web font.
_CHROMIUM_FLAGS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def log_in(example: RunningExample, *names: str, accounts: Mapping[str, str] = ACCOUNTS) -> str:
    """Return the command's output. All sign-ins share one browser page, and therefore its cookies."""
    command = [*COMMAND, "login", str(example.profile), *names, "--no-browser", "--timeout=60s"]
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is not on PATH."
    output_lines, identity_name = [], ""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": build_environment(**example.environment)}
    with sync_playwright() as playwright, subprocess.Popen(command, text=True, **options) as process:
        page = playwright.chromium.launch(executable_path=chromium, args=_CHROMIUM_FLAGS).new_page()
        for line in process.stdout:
            output_lines.append(line)
            if match := re.match(r"Sign in as (\w+)", line):
                identity_name = match[1]
            elif line.startswith("  http"):
                _sign_in(page, line.strip(), accounts.get(identity_name, "acme-tester"))
    assert process.returncode == 0, "".join(output_lines)
    return "".join(output_lines)


def _sign_in(page: Page, url: str, account: str) -> None:
    page.goto(url)
    if page.locator("[name=login]").count():
        page.fill("[name=login]", account)
        page.fill("[name=password]", "any")
        page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
    page.get_by_text("Close this tab").wait_for()
