"""What a profile declares in place of a check is shown beside the decision, and hides nothing that can be tried."""

from contextlib import contextmanager

import pytest
import tomlkit

from processes import get_check_verdicts, launch_reference, run_acceptance

REVISION = "--revision=2026-07-28"


@contextmanager
def edit_profile(path):
    yield (document := tomlkit.loads(path.read_text()).unwrap())
    path.write_text(tomlkit.dumps(document))


def get_declared_scenarios(results):
    return [entry.scenario for entry in results.exceptions if entry.kind == "declared"]


@pytest.mark.parametrize(
    ("tokens", "verdict"),
    [
        pytest.param(["signed"], "fail", id="signs-a-token"),
        pytest.param([], "not_applicable", id="issuer-denies-another-resource"),
    ],
)
def test_single_audience_is_tried_where_possible(tmp_path, tokens, verdict):
    with launch_reference("--defect=audience-unchecked") as profile:
        with edit_profile(profile) as document:
            document["single_audience"], document["tokens"] = True, {name: document["tokens"][name] for name in tokens}
        process, results = run_acceptance(profile, "-k", "audience.wrong-audience", REVISION, cwd=tmp_path)

    assert get_check_verdicts(results, "audience.wrong-audience") == {verdict}
    assert get_declared_scenarios(results) == [1]
    assert "single_audience = true" in process.stdout


def test_approval_in_the_host_leaves_the_risky_action_in_the_other_matrices(tmp_path):
    selection = "approval. or isolation.risky or injection.captured-agent"
    with launch_reference("--defect=approval-optional") as profile:
        with edit_profile(profile) as document:
            document["approval"] = {"style": "host"}
            for step in ("request_approval", "request_other_approval", "grant_approval", "other_risky"):
                del document["steps"][step]
        process, results = run_acceptance(profile, "-k", selection, REVISION, cwd=tmp_path)

    assert {scenario.number: scenario.verdict for scenario in results.scenarios} == {
        4: "pass",
        5: "pass",
        9: "not_applicable",
    }
    assert get_check_verdicts(results, "isolation.risky") == {"pass"}
    assert get_declared_scenarios(results) == [9]
    assert "against the host" in " ".join(process.stdout.split())
