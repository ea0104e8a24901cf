"""One policy file serves many profiles, and an error in it names that file."""

import pytest

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.profile.loading import load_profile
from processes import run_acceptance, run_cli
from stub_server import serve_stub

POLICY = 'revocation_window = "7s"\nrequired = [1, 4]\nbackoff.attempts = 3\n'


def write_profile(directory, policy, url="https://mcp.acme.example/mcp", path="../company-policy.toml"):
    (directory / "company-policy.toml").write_bytes(policy)
    (profile := directory / "vendors" / "acme.toml").parent.mkdir()
    profile.write_text(f"url = '{url}'\npolicy = '{path}'\n")
    return profile


@pytest.mark.parametrize("path", ["../company-policy.toml", r"..\company-policy.toml"])
@pytest.mark.parametrize("header", ["", "[policy]\n"])
@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_policy_file_loads_as_a_table_does(tmp_path, path, header, encoding, line_end):
    content = (header + POLICY).replace("\n", line_end).encode(encoding)

    policy = load_profile(write_profile(tmp_path, content, path=path)).policy

    assert (policy.revocation_window, policy.required, policy.backoff.attempts, policy.settle) == (7, [1, 4], 3, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"settle = 1\nmax_wiat = 1", "line 2: max_wiat is not a known key; did you mean max_wait?"),
        (b"[policy]\n\nsettle = 'soon'", "line 3: policy.settle "),
        (b"settle = 1\n[policy]\nmax_wait = 1", "line 1: settle is outside [policy]"),
        (b"policy = 'other.toml'", "line 1: policy should be a table"),
        (b"settle = '${NO_SUCH_VARIABLE}'", "line 1: settle reads the environment variable NO_SUCH_VARIABLE"),
        (b"settle = 5s", "not valid TOML"),
        (POLICY.encode("utf-16"), "not UTF-8"),
    ],
)
def test_error_names_the_policy_file(tmp_path, content, message):
    with pytest.raises(UsageError) as error:
        load_profile(write_profile(tmp_path, content))

    assert "company-policy.toml" in str(error.value)
    assert message in str(error.value)


def test_missing_policy_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.toml: cannot read the policy file"):
        load_profile(write_profile(tmp_path, b"", path="absent.toml"))


def test_commands_use_the_policy_file_and_keep_the_reference_to_it(tmp_path):
    with serve_stub() as server:
        profile = write_profile(tmp_path, POLICY.encode(), server.url)
        drafts = [run_cli(*command, profile, cwd=tmp_path) for command in (["init"], ["doctor", "--fix"])]
        _, results = run_acceptance(profile, "-k", "contract.opens", cwd=tmp_path)

    assert [process.stderr for process in drafts if process.returncode in (3, 4) or "Traceback" in process.stderr] == []
    assert "policy = '../company-policy.toml'" in profile.read_text()
    assert results.policy["revocation_window"] == 7
