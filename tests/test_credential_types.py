"""A second credential type, and a token that is carried over to the next run."""

import json
import secrets
import shutil
import sqlite3
import stat
import time
from contextlib import closing, contextmanager

import pytest

from processes import run_acceptance
from stub_server import RawResponse, serve_stub

PROFILE = """
url = "{url}"
revisions = ["2025-11-25"]
{top}
policy = {{ revocation_window = "1s", clock_skew = 0, settle = 0, max_wait = "{max_wait}" }}
steps.read.tool = "look"
"""


@contextmanager
def serve_with_credentials(is_valid, revoked=None):
    """`is_valid` gets the bearer token and the API key of each request."""

    def authenticate(request):
        if request.path.startswith("/revoke/"):
            revoked.add(request.path.rpartition("/")[2])
            return RawResponse(b"{}")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        is_served = is_valid(token, request.headers.get("X-Api-Key", ""))
        return None if is_served else RawResponse(status=401, headers={"WWW-Authenticate": "Bearer"})

    with serve_stub(intercept=authenticate) as server:
        yield server


def run_with_api_keys(directory, *, are_keys_revocable=True, is_disposable_key_shared=False):
    token, disposable_token, key, disposable_key = (secrets.token_hex(12) for _ in range(4))
    revoked = set()

    def is_valid(sent_token, sent_key):
        keys = {key, disposable_key} - (revoked if are_keys_revocable else set())
        return sent_key in keys or sent_token in {token, disposable_token} - revoked

    with serve_with_credentials(is_valid, revoked) as server:
        (directory / "profile.toml").write_text(
            PROFILE.format(url=server.url, top="", max_wait="1min")
            + f"""
            steps.revoke.http = "POST {server.origin}/revoke/{{token}}"
            steps.revoke_second.http = "DELETE {server.origin}/revoke/{{token}}"
            identities.owner.token = "{token}"
            tokens.revocable.token = "{disposable_token}"
            [second_credential]
            name = "API key"
            headers.X-Api-Key = "{key}"
            revocable.headers.X-Api-Key = "{key if is_disposable_key_shared else disposable_key}"
            short_lived = false
            """
        )
        _, results = run_acceptance("profile.toml", "-k", "second-credential or revocation.window", cwd=directory)
    assert not any(secret in results.model_dump_json() for secret in (key, disposable_key))
    assert key not in revoked
    return results, {check.id: check for check in results.checks}


def test_api_key_that_outlives_its_revocation_is_named(tmp_path):
    results, checks = run_with_api_keys(tmp_path, are_keys_revocable=False)

    assert {name: check.verdict for name, check in checks.items()} == {
        "audience.second-credential": "pass",
        "expiry.second-credential": "not_applicable",
        "revocation.window": "pass",
        "revocation.second-credential": "fail",
    }
    assert checks["revocation.second-credential"].observed.startswith("The revocable API key got")
    assert ["API key never expires" in entry.detail for entry in results.exceptions if entry.kind == "declared"] == [
        True
    ]


def test_api_key_that_other_checks_use_is_not_revoked(tmp_path):
    _, checks = run_with_api_keys(tmp_path, is_disposable_key_shared=True)

    assert checks["revocation.second-credential"].needs == ["second_credential.revocable"]


class NightlyRuns:
    """Each run gets a new token. `lifetime` is what the profile states; the test decides when the server denies it."""

    def __init__(self, directory):
        self.directory, self.sign_ins = directory, directory / "sign-ins"
        self.valid_tokens, self.tokens = set(), []

    def run_expiry_check(self, server, lifetime, top="carry_over_token = true"):
        self.tokens.append(token := secrets.token_hex(12))
        self.valid_tokens.add(token)
        (self.directory / "profile.toml").write_text(
            PROFILE.format(url=server.url, top=top, max_wait="0s")
            + f'identities.owner = {{ token = "{token}", lifetime = "{lifetime}" }}'
        )
        environment = {"MCP_ACCEPTANCE_SIGN_INS": str(self.sign_ins)}
        process, results = run_acceptance("profile.toml", "-k", "expiry.refused", cwd=self.directory, env=environment)
        output = [process.stdout, *(path.read_text() for path in (self.directory / "report").iterdir())]
        assert not any(token in text for token in self.tokens for text in output)
        (check,) = results.checks
        return check


@pytest.fixture
def nightly(tmp_path):
    runs = NightlyRuns(tmp_path)
    with serve_with_credentials(lambda token, _: token in runs.valid_tokens) as runs.server:
        yield runs


def test_carried_over_token_is_judged_once_it_has_expired(nightly):
    first = nightly.run_expiry_check(nightly.server, "1s")
    time.sleep(2)
    still_served = nightly.run_expiry_check(nightly.server, "1h")
    nightly.valid_tokens.remove(nightly.tokens[0])
    denied = nightly.run_expiry_check(nightly.server, "1h")

    assert [first.verdict, still_served.verdict, denied.verdict] == ["untested", "fail", "pass"]
    assert still_served.observed.startswith("The carried-over token got")
    assert [stat.S_IMODE(path.stat().st_mode) for path in nightly.sign_ins.iterdir()] == [0o600, 0o600]


def test_run_before_the_expiry_keeps_the_stored_token(nightly):
    nightly.run_expiry_check(nightly.server, "1h")
    check = nightly.run_expiry_check(nightly.server, "1h")

    assert check.verdict == "untested"
    assert "or later will judge it" in check.observed
    assert [nightly.tokens[0].encode() in path.read_bytes() for path in nightly.sign_ins.iterdir()] == [True]


def test_no_token_is_stored_by_default(nightly):
    assert nightly.run_expiry_check(nightly.server, "1h", top="").verdict == "untested"
    assert not nightly.sign_ins.exists()


def test_damaged_or_foreign_file_gives_no_pass(nightly):
    nightly.run_expiry_check(nightly.server, "1h")
    (path,) = nightly.sign_ins.iterdir()
    with closing(sqlite3.connect(path)) as database, database:
        document = json.loads(database.execute("SELECT document FROM sign_in").fetchone()[0])
        database.execute("UPDATE sign_in SET document = ?", [json.dumps(document | {"expires_at": 1})])
    checks = [nightly.run_expiry_check(nightly.server, "1h")]
    path.write_bytes(b"not a database" * 20)
    checks.append(nightly.run_expiry_check(nightly.server, "1h"))
    with serve_with_credentials(lambda token, _: token == nightly.tokens[-1]) as other:
        nightly.run_expiry_check(other, "1h")
        shutil.copy(*set(nightly.sign_ins.iterdir()) - {path}, path)
    checks.append(nightly.run_expiry_check(nightly.server, "1h"))

    assert [(check.verdict, "was deleted" in check.observed) for check in checks] == [("untested", True)] * 3
