"""Scenario 1 with the behaviours of real issuers: audiences, token limits, clocks and outages."""

import secrets
import time
from contextlib import closing, contextmanager

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from fake_issuer import BILLING_TOKEN, Grant, serve_issuer
from mcp_acceptance import Inconclusive, Untested, assert_denied
from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.credentials.discovery import fetch_resource_metadata
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.experiments.invalid_credentials import WRONG_AUDIENCE_ATTEMPTS
from mcp_acceptance.experiments.misused_tokens import QUERY_TOKEN_ATTEMPTS
from mcp_acceptance.model.errors import CheckFailed, Transient
from mcp_acceptance.profile.loading import load_profile
from mcp_acceptance.scheduling.scheduler import Scheduler
from mcp_acceptance.subjects.server import open_server

SECRET = "secret-0123456789abcdef"
OWNER = f'identities.owner = {{ client_id = "agent", client_secret = "{SECRET}" }}'
OTHER_RESOURCE = 'tokens.wrong_audience.resource = "https://billing.example"'


@pytest.fixture
def issuer():
    with serve_issuer(clients={"agent": SECRET, "billing": SECRET}) as server:
        yield server


@pytest.fixture
def open_run(issuer, tmp_path):
    @contextmanager
    def open_profile(*lines):
        with closing(RunContext(load_profile(issuer.write_profile(tmp_path, "\n".join(lines))))) as run:
            yield run

    return open_profile


@pytest.fixture
def get_verdict(open_run):
    def judge_experiment(experiment, *lines):
        with open_run(*lines) as run:
            [context], scheduler = open_server(run, run.profile.revisions), Scheduler(run)
            scheduler.start([experiment])
            try:
                assert_denied(scheduler.wait_for(experiment, context).future.result())
            except (CheckFailed, Inconclusive, Untested) as error:
                return {CheckFailed: "fail", Untested: "untested"}.get(type(error), "inconclusive")
        return "pass"

    return judge_experiment


def encode_jwt(**claims):
    return jwt.encode({"jti": secrets.token_hex(8), **claims}, jwt.Key.load(secrets.token_hex(32), "HS256"), "HS256")


@pytest.mark.parametrize(("checks_audience", "expected"), [(True, "pass"), (False, "fail")])
class TestWrongAudience:
    @pytest.fixture(autouse=True)
    def audience_validation(self, issuer, checks_audience):
        issuer.checks_audience = checks_audience

    def test_one_issuer_for_each_audience(self, issuer, get_verdict, expected):
        issuer.encode_token = lambda grant: encode_jwt(aud=(url := grant.request["resource"]), iss=f"{url}/issuer")
        assert get_verdict(WRONG_AUDIENCE_ATTEMPTS, OWNER, OTHER_RESOURCE) == expected

    def test_no_aud_claim_needs_another_client(self, issuer, get_verdict, expected):
        issuer.encode_token = lambda grant: encode_jwt(client_id=grant.account)
        assert get_verdict(WRONG_AUDIENCE_ATTEMPTS, OWNER, OTHER_RESOURCE) == "inconclusive"
        client = f'tokens.wrong_audience.client_id = "billing"\ntokens.wrong_audience.client_secret = "{SECRET}"'
        assert get_verdict(WRONG_AUDIENCE_ATTEMPTS, OWNER, OTHER_RESOURCE, client) == expected

    def test_one_active_token_for_each_client(self, issuer, get_verdict, expected):
        issuer.has_one_token_per_client = True
        assert get_verdict(WRONG_AUDIENCE_ATTEMPTS, OWNER, OTHER_RESOURCE) == expected

    def test_published_resource_is_a_parent_url(self, issuer, get_verdict, expected):
        issuer.resource_path = "/"
        assert get_verdict(WRONG_AUDIENCE_ATTEMPTS, OWNER, OTHER_RESOURCE) == expected
        assert issuer.forms[0]["resource"] == f"{issuer.origin}/"


@pytest.mark.parametrize(
    ("token", "has_step", "expected"),
    [(BILLING_TOKEN, False, "untested"), (BILLING_TOKEN, True, "pass"), ("junk-0123456789", True, "inconclusive")],
)
def test_pasted_opaque_token_must_work_at_its_own_service(issuer, get_verdict, token, has_step, expected):
    step = (
        f'steps.other_service = {{ http = "GET {issuer.origin}/billing", headers.Authorization = "Bearer {{token}}" }}'
    )
    lines = OWNER, f'tokens.wrong_audience.token = "{token}"', step if has_step else ""
    assert get_verdict(WRONG_AUDIENCE_ATTEMPTS, *lines) == expected


def test_other_service_that_accepts_any_token_proves_nothing(issuer, get_verdict):
    step = f'steps.other_service = {{ http = "GET {issuer.origin}/keys", headers.Authorization = "Bearer {{token}}" }}'
    assert get_verdict(WRONG_AUDIENCE_ATTEMPTS, OWNER, 'tokens.wrong_audience.token = "junk"', step) == "inconclusive"


@pytest.mark.parametrize("credential", ['token = "{}"', 'command = ["echo", "{}"]'])
class TestForeignJwt:
    @pytest.fixture
    def sign_jwt(self, issuer):
        key = ec.generate_private_key(ec.SECP256R1())
        issuer.public_keys = [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "current"}]

        def sign_claims(kid="current", **offsets):
            claims = {"iss": f"{issuer.origin}/billing", "aud": "https://billing.example"}
            claims |= {name: int(time.time()) + offset for name, offset in ({"exp": 3600} | offsets).items()}
            return jwt.encode(claims, jwt.Key.load(key, "ES256"), "ES256", {"kid": kid})

        return sign_claims

    @pytest.fixture
    def judge_token(self, get_verdict, credential):
        return lambda token: get_verdict(
            WRONG_AUDIENCE_ATTEMPTS, OWNER, f"tokens.wrong_audience.{credential.format(token)}"
        )

    def test_only_a_genuine_and_current_one_passes(self, sign_jwt, judge_token):
        tokens = {
            "genuine": (sign_jwt(nbf=-60), "pass"),
            "expired": (sign_jwt(exp=-60), "inconclusive"),
            "not yet valid": (sign_jwt(nbf=600), "inconclusive"),
            "tampered": (jwts.alter_payload(sign_jwt()), "inconclusive"),
            "unsigned": (jwts.remove_signature(sign_jwt()), "inconclusive"),
            "unpublished key": (jwts.sign_with_untrusted_key(sign_jwt("other")), "untested"),
            "junk": (encode_jwt(aud="https://billing.example"), "untested"),
            "opaque": ("junk-0123456789", "untested"),
        }
        assert {name: (token, judge_token(token)) for name, (token, _) in tokens.items()} == tokens

    def test_keys_on_another_origin_are_not_fetched(self, issuer, sign_jwt, judge_token):
        with serve_issuer(public_keys=issuer.public_keys) as other:
            issuer.metadata = {"jwks_uri": f"{other.origin}/keys"}
            assert (judge_token(sign_jwt()), other.peers) == ("untested", [])

    def test_served_one_fails_with_no_proof(self, issuer, judge_token):
        issuer.checks_audience = False
        issuer.access_tokens[token := encode_jwt(aud="https://billing.example")] = Grant({}, "tester")
        assert judge_token(token) == "fail"


@pytest.mark.parametrize(("accepts_query_token", "expected"), [(False, "pass"), (True, "fail")])
def test_query_token_uses_a_disposable_token_of_the_profile(
    issuer, open_run, get_verdict, accepts_query_token, expected
):
    issuer.accepts_query_token = accepts_query_token
    with open_run(OWNER) as run:
        owner_token, disposable = (run.get_token_source("owner").issue_token().value for _ in range(2))
    owner = f'identities.owner.token = "{owner_token}"'
    assert get_verdict(QUERY_TOKEN_ATTEMPTS, owner) == "untested"
    assert get_verdict(QUERY_TOKEN_ATTEMPTS, owner, f'tokens.short_lived.token = "{disposable}"') == expected


def test_query_token_is_valid_when_sent_with_one_token_for_each_client(issuer, get_verdict):
    issuer.has_one_token_per_client = issuer.accepts_query_token = True
    assert get_verdict(QUERY_TOKEN_ATTEMPTS, OWNER) == "fail"


def test_second_token_of_the_owners_client_is_untested_if_it_revokes_the_first(issuer, open_run):
    issuer.has_one_token_per_client = True
    with (
        open_run(OWNER, "tokens.revocable = {}") as run,
        pytest.raises(Untested, match=r"tokens\.revocable\.client_id"),
    ):
        open_server(run, run.profile.revisions)
        run.get_special_token_source("revocable").issue_token()


@pytest.mark.parametrize("sends_date", [True, False])
@pytest.mark.parametrize("offset", [-600, 600])
def test_expiry_follows_the_issuers_clock(issuer, open_run, offset, sends_date):
    issuer.clock_offset = offset if sends_date else None
    issuer.encode_token = lambda _: encode_jwt(exp=int(time.time()) + offset + 3600)
    with open_run(OWNER) as run:
        assert run.get_token_source("owner").get_token().remaining_seconds == pytest.approx(3600, abs=60)


def test_failed_token_request_is_not_cached(issuer, open_run):
    issuer.failures = [500, 500]
    with open_run(OWNER) as run:
        with pytest.raises(Transient):
            run.get_token_source("owner").get_token()
        assert run.get_token_source("owner").get_token().value in issuer.access_tokens


def test_rejected_secret_is_not_sent_again(issuer, open_run):
    with open_run(OWNER.replace(" }", ', client_auth = "client_secret_post" }').replace(SECRET, "wrong")) as run:
        for _ in range(2):
            with pytest.raises(Inconclusive, match="HTTP 401"):
                run.get_token_source("owner").get_token()
    assert len(issuer.forms) == 1


def test_metadata_on_another_origin_names_the_profile_key(issuer, open_run):
    with serve_issuer() as other:
        url = f"{other.origin}/.well-known/oauth-protected-resource/mcp"
        with open_run(OWNER) as run, pytest.raises(Inconclusive, match=r"set oauth\.resource_metadata"):
            fetch_resource_metadata(run.http_client, run.profile.endpoint, url)
        assert not other.peers
        with open_run(OWNER, f'oauth.resource_metadata = "{url}"') as run:
            assert run.get_resource_metadata().document["resource"] == f"{other.origin}/mcp"
