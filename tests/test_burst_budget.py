"""`rate_limit.max_refusals` bounds the throttled responses, and a probe that it rules out is no pass."""

import tomlkit

from processes import get_check_verdicts, launch_reference, run_acceptance


def test_probe_with_no_budget_keeps_the_scenario_from_passing(tmp_path):
    with launch_reference("--defect=limit-per-session") as profile:
        document = tomlkit.parse(profile.read_text())
        document["rate_limit"]["max_refusals"] = 1
        profile.write_text(tomlkit.dumps(document))
        _, results = run_acceptance(profile, "-k", "backoff.enforced or backoff.new-session", cwd=tmp_path)
        audit_log = "".join(path.read_text() for path in profile.parent.glob("logs/audit*.jsonl"))

    assert audit_log.count('"throttled"') == 1
    assert get_check_verdicts(results, "backoff.new-session") == {"untested"}
    assert results.scenarios[0].verdict == "untested"
