"""A `manual` step asks the evaluator at a terminal, and is untested without one."""

import re

import pytest

from mcp_acceptance.model import store
from onboarding_support import invoke_cli, run_in_terminal, serve_service, write_profile
from processes import get_check_verdicts

PROMPT_END = "then press Enter."


@pytest.fixture
def payments(tmp_path):
    with serve_service("payments", tmp_path) as service:
        changes = {
            "tokens.revocable.token": service.keys["colleague"],
            "identities.colleague": None,
            "not_offered": None,
            "policy.revocation_window": "300ms",
            "steps.revoke": {"manual": "Revoke the key {token} in the dashboard."},
            "steps.count_risky": {"manual": "How many refunds has {id}?"},
        }
        service.path = write_profile(service, changes)
        yield service


def count_refunds(payments, prompt):
    payment = re.search(r"refunds has (\w+)", prompt)[1]
    return sum(row.get("payment") == payment and row["kind"] == "ref" for row in payments.objects.values())


@pytest.mark.parametrize(("revokes", "verdict"), [(True, "pass"), (False, "fail")])
def test_manual_revocation_is_judged(payments, tmp_path, revokes, verdict):
    revocable_key = payments.keys["colleague"]

    def answer(screen):
        if PROMPT_END not in screen:
            return None
        if "How many refunds" in screen:
            return count_refunds(payments, screen)
        if revokes:
            del payments.callers[revocable_key]
        return ""

    _, screen = run_in_terminal(["run", payments.path, "--scenario=3", "--report-dir=report"], tmp_path, answer)
    assert screen.count("Revoke the key [redacted] in the dashboard.") == 1
    assert revocable_key not in screen
    assert (
        next(scenario.verdict for scenario in store.load_results(tmp_path / "report").scenarios if scenario.number == 3)
        == verdict
    )


def test_manual_count_is_read(payments, tmp_path):
    def answer(screen):
        return count_refunds(payments, screen) if PROMPT_END in screen else None

    status, screen = run_in_terminal(["doctor", payments.path], tmp_path, answer)
    assert status == 0, screen
    assert "The count went from 0 to 1." in screen
    assert "each time it needs steps.count_risky, steps.revoke" in screen


def test_log_that_is_exported_manually_is_read(tmp_path):
    with serve_service("freight", tmp_path) as service:
        changes = {"audit.files": ["export.log"], "steps.read_audit": {"manual": "Export the log."}}

        def answer(screen):
            if PROMPT_END not in screen:
                return None
            (tmp_path / "export.log").write_text(service.audit_log.path.read_text())
            return ""

        arguments = [
            "run",
            write_profile(service, changes),
            "--revision=2026-07-28",
            "-k",
            "allowed-call or refused-call",
        ]
        _, screen = run_in_terminal([*arguments, "--scenario=11", "--report-dir=report"], tmp_path, answer)
    results = store.load_results(tmp_path / "report")
    assert get_check_verdicts(results, "audit.allowed-call") | get_check_verdicts(results, "audit.refused-call") == {
        "pass"
    }, screen


def test_without_a_terminal_manual_steps_are_untested(payments, tmp_path):
    status, _ = invoke_cli(
        "run", payments.path, "--scenario=3,9", "--report-dir", tmp_path / "report", typed="0\n" * 99
    )
    results = store.load_results(tmp_path / "report")
    assert status == 10
    assert {scenario.verdict for scenario in results.scenarios if scenario.number in (3, 9)} == {"untested"}
    assert get_check_verdicts(results, "approval.ttl") == {"untested"}
    assert any("is manual, and standard input is not a terminal" in check.observed for check in results.checks)
