"""`doctor` passes a correct profile, names each misconfiguration, and reports what it leaves on the target."""

import base64
import json
import re
import sys
import tomllib

import pytest

from onboarding_support import SERVERS, get_called_tools, invoke_cli, serve_service, write_profile
from processes import launch_reference, launch_test_server
from stub_server import serve_stub


@pytest.fixture
def freight(tmp_path):
    with serve_service("freight", tmp_path) as service:
        yield service


@pytest.fixture
def payments(tmp_path):
    with serve_service("payments", tmp_path) as service:
        yield service


def parse_problems(output):
    return dict(re.findall(r"^  PROBLEM  (.+?): (.*)", output, re.M))


def run_diagnosis(service, changes, *options):
    status, output = invoke_cli("doctor", write_profile(service, changes), *options)
    assert status == 10, output
    assert "Ready." not in output
    return parse_problems(output)


def test_reference_profile_is_ready_and_no_secret_is_shown():
    with launch_reference() as profile:
        status, output = invoke_cli("doctor", "--verbose", profile)
        document = tomllib.loads(profile.read_text())
    assert status == 0, output
    diagnosed = " ".join(re.findall(r"^  ok       (.+?):", output, re.M))
    for table in ("identities", "tokens"):
        assert all(f"{table}.{name}" in diagnosed for name in document[table])
    assert {name for name, step in document["steps"].items() if step and f"steps.{name}" not in diagnosed} == {
        "request_approval",
        "request_other_approval",
        "grant_approval",
    }
    assert '"name": "request_refund"' in output and "/approvals/apr_" in output
    assert re.search(r"create about \d+ records with open_dispute.*, and delete them", output)
    assert re.search(r"take about [\d.]+ (s|min)", output)
    assert not any(identity["client_secret"] in output for identity in document["identities"].values())
    assert "eyJ" not in output and "Authorization: [redacted]" in output


@pytest.mark.parametrize("name", SERVERS)
def test_correct_profiles_of_other_shapes_are_ready(name, tmp_path):
    with serve_service(name, tmp_path) as service:
        status, output = invoke_cli("doctor", write_profile(service))
    assert status == 0, output
    assert "  found" not in output and "  note" not in output


@pytest.mark.parametrize("suffix", ["", "/"])
def test_wrong_audience_that_is_the_right_one(freight, suffix):
    problems = run_diagnosis(freight, {"tokens.wrong_audience.resource": freight.url + suffix}, "--no-writes")
    assert list(problems) == ["tokens.wrong_audience"]
    assert "not a wrong audience" in problems["tokens.wrong_audience"]


def test_wrong_audience_that_cannot_be_read_and_is_served(payments):
    problems = run_diagnosis(payments, {"tokens.wrong_audience.token": payments.keys["colleague"]}, "--no-writes")
    assert "make sure that it is not this server's own credential" in problems["tokens.wrong_audience"]


def test_two_identities_in_one_tenant_by_what_they_see(payments):
    problems = run_diagnosis(payments, {"identities.outsider.token": payments.keys["colleague"]})
    assert list(problems) == ["identities.outsider's tenant"]
    assert "may be in one tenant" in problems["identities.outsider's tenant"]


def test_two_identities_in_one_tenant_by_their_tokens():
    with launch_reference() as profile:
        text = profile.read_text()
        identities = tomllib.loads(text)["identities"]
        text = text.replace('client_id = "outsider"', 'client_id = "colleague"')
        profile.write_text(text.replace(*(identities[name]["client_secret"] for name in ("outsider", "colleague"))))
        status, output = invoke_cli("doctor", profile)
    assert status == 10
    assert (
        "are in one tenant: tenant is bank-a in both tokens" in parse_problems(output)["identities.outsider's tenant"]
    )


def test_outsider_with_the_owners_credential(payments):
    problems = run_diagnosis(payments, {"identities.outsider.token": payments.keys["owner"]}, "--no-writes")
    assert "owner's own credential" in problems["identities.outsider"]


def test_counters_that_never_count(payments):
    payments.tools["list_customers"].run = payments.tools["list_refunds"].run = lambda *_: []
    problems = run_diagnosis(payments, {"steps.delete": None})
    assert list(problems) == ["steps.search", "steps.risky, steps.count_risky"]
    assert all("never counts" in message for message in problems.values())


def test_counter_that_counts_everything(payments):
    problems = run_diagnosis(payments, {"steps.search.arguments": {}, "steps.risky": None, "steps.delete": None})
    assert "It gives 2 for the record, and 2 for a marker" in problems["steps.search"]


def test_log_path_that_matches_nothing(freight):
    problems = run_diagnosis(freight, {"audit.files": ["journal*.jsonl"]}, "--no-writes")
    assert list(problems) == ["audit.files"]
    assert "journal*.jsonl matches no file" in problems["audit.files"] and "journal.log" in problems["audit.files"]


def test_log_of_another_server(freight):
    (freight.data_directory / "old.log").write_text('{"trace": {"id": "0"}}\n')
    assert "has no line with this call's trace id" in run_diagnosis(freight, {"audit.files": ["old.log"]})["audit"]


def test_log_with_base64_trace_ids_is_found_as_a_run_finds_it(freight):
    def format_line(entry):
        trace_id = base64.b64encode(bytes.fromhex(entry["trace"]["id"] or "")).decode()
        return json.dumps(entry | {"trace": {"id": trace_id}}) + "\n"

    freight.audit_log.format_line = format_line
    status, output = invoke_cli("doctor", "--no-writes", write_profile(freight))
    assert status == 0, output
    assert "ok       audit.denied" in output


def test_bad_credential_and_unknown_tool(payments):
    changes = {"identities.reader.token": "key_mistyped", "steps.create.tool": "create_costumer"}
    problems = run_diagnosis(payments, changes)
    assert "HTTP 401" in problems["identities.reader"]
    assert "did you mean create_customer?" in problems["steps.create"]


def test_changed_arguments_that_would_be_denied_for_the_wrong_reason(payments):
    assert (
        "violate the tool's schema" in run_diagnosis(payments, {"approval.changed.amount": "many"})["approval.changed"]
    )


def test_anonymous_access_is_stated(tmp_path):
    with serve_stub() as server:
        path = tmp_path / "profile.toml"
        path.write_text(
            f'url = "{server.url}"\nsteps.read.tool = "look"\n[identities.reader]\nurl = "{server.url}?a"\n'
        )
        _, output = invoke_cli("doctor", path)
    assert "identities.reader: steps.read with no credential was served." in output


@pytest.mark.parametrize(("path", "is_accepted"), [("/staging/account", True), ("/missing", False)])
def test_other_service_must_accept_the_wrong_audience_token(payments, path, is_accepted):
    step = {"http": f"GET {payments.origin}{path}", "headers": {"Authorization": "Bearer {token}"}}
    changes = {"steps.other_service": step}
    _, output = invoke_cli("doctor", "--no-writes", write_profile(payments, changes))
    assert ("ok       steps.other_service" in output) == is_accepted
    assert ("HTTP 404" in parse_problems(output).get("steps.other_service", "")) != is_accepted


def test_target_that_does_not_open(payments):
    assert "gives no credential" in run_diagnosis(payments, {"identities.owner": None})["identities.owner"]


@pytest.mark.parametrize("by_command", [False, True])
def test_fixed_revocable_token_is_not_revoked(payments, by_command):
    revocable_key, revoked = payments.keys["colleague"], []
    payments.routes["POST", "/revoke"] = lambda exchange: revoked.append(exchange.body) or {}
    (payments.data_directory / "revocable_key").write_text(revocable_key)
    print_command = [sys.executable, "-S", "-c", "print(open('revocable_key').read())"]
    changes = {
        "tokens.revocable": {"command": print_command} if by_command else {"token": revocable_key},
        "steps.revoke": {"http": f"POST {payments.origin}/revoke", "json": {"key": "{token}"}},
    }
    status, output = invoke_cli("doctor", write_profile(payments, changes))
    assert (status, revoked) == (0, [])
    assert "would revoke the credential" in output


def test_remaining_records_are_listed(payments):
    status, output = invoke_cli("doctor", write_profile(payments))
    left = output.partition("Left on the target")[2].partition("A run will")[0]
    kinds = {fields["kind"]: key for key, fields in payments.objects.items()}
    assert (status, sorted(kinds)) == (0, ["pay", "ref"])
    assert f"record {kinds['pay']}" in left and "steps.risky, once" in left
    assert get_called_tools(payments).count("create_refund") == 1
    assert re.search(r"objects with create_payment, and LEAVE them", output)


def test_interruption_still_cleans_up(payments, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("mcp_acceptance.onboarding.doctor.actions.ActionProbe.diagnose_all", interrupt)
    assert invoke_cli("doctor", write_profile(payments))[0] == 130
    assert "create_customer" in get_called_tools(payments) and payments.objects == {}


def test_no_writes_writes_nothing(freight):
    status, _ = invoke_cli("doctor", "--no-writes", write_profile(freight))
    assert status == 0
    assert set(get_called_tools(freight)) == {"lanes.list"}
    assert not any(request.get("path") in ("/ops/catalogue", "/auth/withdraw") for request in freight.requests)


def test_wrong_id_is_never_used_to_change_or_delete(freight):
    freight.tools["booking.create"].run = lambda *_: {"booking": {"bookingNo": 4}}
    assert "finds no id of its own" in run_diagnosis(freight, {})["steps.create"]
    assert not {"booking.archive", "booking.amend", "pallets.release", "manifest.forward"} & set(
        get_called_tools(freight)
    )


@pytest.mark.parametrize("variant", [None, "csv-journal"])
def test_fix_finds_the_logs_fields_and_does_not_copy_their_values(freight, variant):
    from freight.variants import VARIANTS

    if variant:
        VARIANTS[variant](freight)
    expected_fields = tomllib.loads(freight.render_profile())["audit"]["fields"]
    path = write_profile(freight, {"audit.fields": None, "audit.denied": None, "identities.owner.actor": None})
    before = path.read_text()
    status, output = invoke_cli("doctor", path)
    assert (status, path.read_text()) == (10, before)
    assert 'add actor = "planner@timber.example" to [identities.owner]' in output
    assert invoke_cli("doctor", "--fix", path)[0] == 0
    fixed = tomllib.loads(path.read_text())
    assert (fixed["audit"]["fields"], fixed["audit"]["denied"]) == (expected_fields, ["TURNED"])
    assert "actor" not in fixed["identities"]["owner"]


def test_control_characters_from_the_target_are_escaped(payments):
    hostile = "\x1b[2J\x1b]0;title\x07\nReady. " + payments.keys["owner"]
    payments.build_success_result = lambda _: {"content": [{"type": "text", "text": hostile}], "isError": True}
    _, output = invoke_cli("doctor", "--no-writes", write_profile(payments, {"ok": None}))
    assert "\\x1b[2J" in output
    assert "\x1b" not in output and payments.keys["owner"] not in output
    assert "\nReady." not in output


def test_gateway():
    with launch_test_server("gateway") as profile:
        text = profile.read_text()
        status, output = invoke_cli("doctor", profile)
        assert status == 0, output
        assert "reached the backend" in output
        key = tomllib.loads(text)["upstream"]["control_key"]
        assert key not in output

        profile.write_text(text.replace(key, "a-key-that-is-not-the-backends"))
        assert list(parse_problems(invoke_cli("doctor", profile)[1])) == ["upstream.control_key"]

        profile.write_text(text.replace('tool_prefix = "eval-"', 'tool_prefix = "test_"'))
        assert 'another prefix: "eval-"' in parse_problems(invoke_cli("doctor", profile)[1])["upstream.tool_prefix"]

        profile.write_text(
            text.partition("[upstream]")[0] + "[oauth]" + text.partition("[oauth]")[2].partition("[steps")[0]
        )
        assert invoke_cli("init", profile)[0] == 0
        drafted = profile.read_text()
    assert '# [upstream]\n# url = "<fill in' in drafted and '# tool_prefix = "eval-"' in drafted
    assert "# [steps" not in drafted
