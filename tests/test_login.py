import re
import socket
import subprocess
import sys
import threading
from contextlib import closing

import httpx
import pytest
from click.testing import CliRunner

from fake_issuer import serve_issuer
from mcp_acceptance.cli.login import login as login_command
from mcp_acceptance.drivers.credentials.sign_ins import DIRECTORY_VARIABLE
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import Inconclusive, Interrupted, UsageError
from mcp_acceptance.profile.loading import load_profile
from mcp_acceptance.transport.concurrency import run_concurrently
from processes import COMMAND, build_environment, get_check_verdicts, run_acceptance, run_cli

OWNER = "identities.owner.login = true"
REFRESH_SCRIPT = """
import pathlib, sys
from mcp_acceptance.profile.loading import load_profile
from mcp_acceptance.drivers.run_context import RunContext
source = RunContext(load_profile(pathlib.Path(sys.argv[1]))).get_token_source("owner")
print(flush=True), sys.stdin.readline()
for _ in range(10):
    source.issue_token()
"""


@pytest.fixture(autouse=True)
def sign_in_environment(tmp_path, monkeypatch):
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(tmp_path / "sign-ins"))
    monkeypatch.setattr("webbrowser.open", open_url)
    return {DIRECTORY_VARIABLE: str(tmp_path / "sign-ins")}


@pytest.fixture
def issuer():
    with serve_issuer() as server:
        yield server


def open_url(url, follow=True):
    return httpx.get(url, follow_redirects=follow, trust_env=False, verify=False)


def run_login(profile, *arguments):
    return CliRunner().invoke(login_command, [str(profile), "--timeout=60", *arguments], catch_exceptions=False).output


def issue_token(profile, name="owner"):
    with closing(RunContext(load_profile(profile))) as run:
        return (
            run.get_token_source(name) if name in run.profile.identities else run.get_special_token_source(name)
        ).issue_token()


def start_process(command, sign_in_environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(
        command, env=build_environment(**sign_in_environment), text=True, start_new_session=True, **pipes
    )


def read_authorization_url(process):
    return next(line.strip() for line in process.stdout if line.startswith("  http"))


def test_run_uses_the_sign_in_and_prints_no_secret(issuer, tmp_path, sign_in_environment):
    issuer.metadata = {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    variants = 'tokens = { wrong_audience.resource = "https://other.example", revocable = {} }'
    profile = issuer.write_profile(
        tmp_path, f'{OWNER}\n{variants}\npolicy = {{ revocation_window = "0.2s", settle = 0 }}'
    )
    login_output = run_login(profile)
    process, results = run_acceptance(profile, "--scenario=1,3", cwd=tmp_path, env=sign_in_environment)

    for check in ("audience.wrong-audience", "audience.token-type", "revocation.window", "revocation.refresh-token"):
        assert get_check_verdicts(results, check) == {"pass"}, process.stdout
    assert [grant.is_revoked for grant in issuer.grants.values()] == [False, False, True]
    output_text = (
        login_output
        + process.stdout
        + process.stderr
        + "".join(item.read_text() for item in (tmp_path / "report").iterdir())
    )
    assert not [secret for secret in issuer.secrets if secret in output_text]
    assert re.findall(r"Signed in (\w+)", run_login(profile)) == ["revocable"]


def test_only_the_user_can_read_a_sign_in(issuer, tmp_path):
    run_login(issuer.write_profile(tmp_path, OWNER))
    assert [item.stat().st_mode & 0o777 for item in (tmp_path / "sign-ins", *(tmp_path / "sign-ins").iterdir())] == [
        0o700,
        0o600,
    ]


@pytest.mark.parametrize(
    "client", ['"desktop"', '"https://evaluator.example/client.json"', '"backend", client_secret = "s3cret: +/"']
)
def test_preregistered_client_is_not_registered(issuer, tmp_path, client):
    issuer.clients = {"backend": "s3cret: +/"}
    profile = issuer.write_profile(tmp_path, f"identities.owner = {{ login = true, client_id = {client} }}")
    run_login(profile)
    assert issuer.access_tokens[issue_token(profile).value].request["client_id"] == client.split('"')[1]
    assert not issuer.registrations


def test_the_request_names_scope_resource_and_params(issuer, tmp_path):
    issuer.metadata = {"scopes_supported": ["offline_access", "admin"]}
    run_login(
        issuer.write_profile(
            tmp_path, f'{OWNER}\nidentities.owner.params = {{ audience = "a b", app_secret = "hush" }}'
        )
    )
    [request] = [grant.request for grant in issuer.grants.values()]
    expected = {"scope": "mcp offline_access", "resource": f"{issuer.origin}/mcp", "audience": "a b"}
    assert request.items() >= (expected | {"prompt": "consent", "code_challenge_method": "S256"}).items()
    assert "app_secret" not in request and issuer.forms[0]["app_secret"] == "hush"


def test_a_run_with_no_sign_in_names_the_command(issuer, tmp_path, sign_in_environment):
    profile = issuer.write_profile(tmp_path, OWNER)
    process = run_cli("run", profile, cwd=tmp_path, env=sign_in_environment | {"COLUMNS": "500"})
    assert f"mcp-acceptance login {profile} owner" in process.stdout + process.stderr
    assert process.returncode in (4, 10) and not issuer.forms


def test_revoked_sign_in_names_the_command(issuer, tmp_path):
    run_login(profile := issuer.write_profile(tmp_path, OWNER))
    next(iter(issuer.grants.values())).is_revoked = True
    with pytest.raises(Inconclusive, match=r"has ended\. Run `mcp-acceptance login .*profile.toml owner`"):
        issue_token(profile)


def test_a_sign_in_is_not_sent_to_another_target(issuer, tmp_path):
    run_login(profile := issuer.write_profile(tmp_path, OWNER))
    profile.write_text(profile.read_text().replace("/mcp", "/other"))
    with pytest.raises(Inconclusive, match="Nobody is signed in"):
        issue_token(profile)


@pytest.mark.parametrize("rotates_refresh_tokens", [True, False])
def test_concurrent_refresh_in_threads(issuer, tmp_path, rotates_refresh_tokens):
    issuer.rotates_refresh_tokens = rotates_refresh_tokens
    run_login(profile := issuer.write_profile(tmp_path, OWNER))
    tokens = run_concurrently([lambda: issue_token(profile)] * 6)
    assert len({token.value for token in tokens}) == 6
    assert all(issuer.find_grant(token.refresh_token).is_revoked is False for token in tokens)


def test_concurrent_refresh_in_processes(issuer, tmp_path, sign_in_environment):
    run_login(profile := issuer.write_profile(tmp_path, OWNER))
    processes = [start_process([sys.executable, "-c", REFRESH_SCRIPT, profile], sign_in_environment) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    assert run_concurrently(lambda item=item: item.communicate("\n", 120)[0] for item in processes) == [""] * 3
    [grant] = issuer.grants.values()
    assert (len(grant.refresh_tokens), grant.is_revoked) == (31, False)


def test_crash_during_refresh_leaves_the_file_unlocked_and_valid(issuer, tmp_path, sign_in_environment):
    issuer.rotates_refresh_tokens = False
    run_login(profile := issuer.write_profile(tmp_path, OWNER))
    with start_process([sys.executable, "-c", REFRESH_SCRIPT, profile], sign_in_environment) as process:
        issuer.before_response = process.kill
        process.communicate("\n", 120)
    assert process.returncode == -9
    assert issue_token(profile).value in issuer.access_tokens


def test_an_interruption_does_not_lose_the_rotated_token(issuer, tmp_path):
    run_login(profile := issuer.write_profile(tmp_path, OWNER))
    with closing(RunContext(load_profile(profile))) as run:
        issuer.before_response = lambda: (run.clock.interrupt(), threading.Event().wait(0.2))
        run.get_token_source("owner").issue_token()
        issuer.before_response = None
        with pytest.raises(Interrupted):
            run.get_token_source("owner").issue_token()
    assert issue_token(profile).value in issuer.access_tokens


def test_a_refresh_token_in_the_profile_outlives_its_rotation(issuer, tmp_path):
    run_login(issuer.write_profile(tmp_path, f'{OWNER}\nidentities.owner.client_id = "desktop"'))
    [grant] = issuer.grants.values()
    owner = f'identities.owner = {{ client_id = "desktop", refresh_token = "{grant.refresh_tokens[0]}" }}'
    profile = issuer.write_profile(tmp_path, f'{owner}\ntokens.wrong_audience.resource = "https://other.example"')
    for name in ("owner", "wrong_audience", "owner"):
        issue_token(profile, name)
    assert (len(grant.refresh_tokens), grant.is_revoked) == (4, False)


def test_with_no_refresh_token_the_access_token_serves_until_it_expires(issuer, tmp_path):
    issuer.issues_refresh_tokens = False
    profile = issuer.write_profile(tmp_path, OWNER)
    assert "no refresh token" in run_login(profile)
    assert [issue_token(profile).value] == list(issuer.access_tokens)
    assert 3000 < issue_token(profile).remaining_seconds < 3600
    issuer.lifetime = 0.001
    run_login(profile, "Owner")
    with pytest.raises(Inconclusive, match=r"has expired.*mcp-acceptance login"):
        issue_token(profile)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"callback_overrides": {"iss": "https://other.example"}}, "is from https://other.example"),
        (
            {"callback_overrides": {"iss": ""}, "metadata": {"authorization_response_iss_parameter_supported": True}},
            "lacks",
        ),
        ({"callback_overrides": {"error": "access_denied", "error_description": "No."}}, "access_denied: No"),
        ({"metadata": {"code_challenge_methods_supported": ["plain"]}}, "PKCE"),
        ({"metadata": {"code_challenge_methods_supported": None}}, "PKCE"),
        ({"metadata": {"issuer": "https://other.example"}}, "but oauth.issuer is"),
        ({"metadata": {"authorization_endpoint": "https://other.example/"}}, "set oauth.authorization_endpoint"),
        ({"metadata": {"registration_endpoint": None}}, "give owner its client_id"),
    ],
)
def test_failed_login_reports_the_cause_and_keeps_the_stored_sign_in(issuer, tmp_path, overrides, message):
    run_login(profile := issuer.write_profile(tmp_path, OWNER))
    vars(issuer).update(overrides)
    with pytest.raises((Inconclusive, UsageError), match=message):
        run_login(profile, "owner")
    assert len(issuer.forms) == 1
    assert issue_token(profile).value in issuer.access_tokens


def test_callback_with_another_state_is_ignored(issuer, tmp_path, sign_in_environment):
    with start_process(
        [*COMMAND, "login", issuer.write_profile(tmp_path, OWNER), "--no-browser"], sign_in_environment
    ) as process:
        callback = open_url(read_authorization_url(process), follow=False).headers["location"]
        assert open_url(callback.replace("state=", "state=x").replace("code=", "code=x")).status_code == 400
        assert open_url(callback).status_code == 200
        assert process.communicate(timeout=60)[0] == "Signed in owner as tester.\n"


def test_paste_accepts_the_callback_url(issuer, tmp_path, sign_in_environment):
    profile = issuer.write_profile(tmp_path, OWNER)
    with start_process([*COMMAND, "login", profile, "--paste"], sign_in_environment) as process:
        process.communicate(open_url(read_authorization_url(process), follow=False).headers["location"] + " \r\n", 60)
    assert process.returncode == 0
    assert issue_token(profile).value in issuer.access_tokens


def test_two_roles_on_one_account_get_a_warning(issuer, tmp_path):
    profile = issuer.write_profile(tmp_path, f"{OWNER}\nidentities.outsider.login = true")
    assert "owner is the same account" in run_login(profile)
    assert {grant.request["prompt"] for grant in issuer.grants.values()} == {"login"}
    issuer.account = "another\x1b[2J"
    assert run_login(profile, "outsider").endswith("Signed in outsider as another\\x1b[2J.\n")
    assert issuer.access_tokens[issue_token(profile).value].account == "tester"


@pytest.mark.parametrize(
    ("scopes_supported", "expected"),
    [(["offline_access", "openid"], ("consent", "0", True)), (["offline_access"], ("login", None, False))],
)
def test_prompt_has_one_value_and_max_age_has_the_openid_scope(issuer, tmp_path, scopes_supported, expected):
    issuer.metadata = {"scopes_supported": scopes_supported}
    run_login(issuer.write_profile(tmp_path, f"{OWNER}\nidentities.outsider.login = true"))
    requests = [grant.request for grant in issuer.grants.values()]
    assert {(sent["prompt"], sent.get("max_age"), "openid" in sent["scope"].split()) for sent in requests} == {expected}


def test_sign_in_file_name_is_stable_across_releases(tmp_path):
    (path := tmp_path / "profile.toml").write_text(
        f'name = "acme"\nurl = "https://mcp.example/mcp"\noauth.issuer = "https://id.example"\n{OWNER}\n'
    )
    with closing(RunContext(load_profile(path))) as run:
        assert run.get_token_source("owner").sign_in_file.path.name == "824398cc150c45f08d39b47cde71b81f.sqlite"


def test_forget_revokes_and_deletes(issuer, tmp_path):
    run_login(profile := issuer.write_profile(tmp_path, OWNER))
    assert run_login(profile, "--forget") == "Deleted the sign-in of owner.\n"
    assert [grant.is_revoked for grant in issuer.grants.values()] == [True]
    assert not list((tmp_path / "sign-ins").iterdir())


def test_a_damaged_file_is_named(issuer, tmp_path):
    run_login(profile := issuer.write_profile(tmp_path, OWNER))
    [file] = (tmp_path / "sign-ins").iterdir()
    file.write_text("not a database")
    with pytest.raises(Inconclusive, match=f"{file}.*Delete it"):
        issue_token(profile)


def test_usage_errors_name_their_cause(issuer, tmp_path):
    with pytest.raises(UsageError, match="login = true"):
        run_login(issuer.write_profile(tmp_path, ""))
    with pytest.raises(UsageError, match="did you mean owner"):
        run_login(issuer.write_profile(tmp_path, OWNER), "onwer")
    with pytest.raises(Inconclusive, match="No callback reached"):
        run_login(issuer.write_profile(tmp_path, OWNER), "--no-browser", "--timeout=10ms")
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket, pytest.raises(UsageError, match="Cannot listen"):
        redirect = f'identities.owner.redirect_uri = "http://127.0.0.1:{occupied_socket.getsockname()[1]}/"'
        run_login(issuer.write_profile(tmp_path, f"{OWNER}\n{redirect}"))
