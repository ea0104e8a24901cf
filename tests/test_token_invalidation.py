"""Expiry and revocation against the reference server."""

import re
import tomllib

from processes import launch_reference, run_acceptance
from recording_proxy import route_through_proxy


def test_token_of_another_tenant_makes_no_write_by_id(tmp_path):
    with launch_reference() as profile:
        text = profile.read_text()
        document = tomllib.loads(text)
        revocable, outsider = document["tokens"]["revocable"], document["identities"]["outsider"]
        text = text.replace(revocable["client_secret"], outsider["client_secret"])
        text = text.replace('client_id = "revocable"', 'client_id = "outsider"')
        profile.write_text(re.sub(r"revocation_window = .*", 'revocation_window = "0.5s"', text))
        with route_through_proxy(profile) as proxy:
            _, results = run_acceptance(profile, "-k", "revocation.window", "--revision=2026-07-28", cwd=tmp_path)

    (check,) = results.checks
    assert check.verdict == "untested"
    assert "steps.update was not attempted" in check.observed
    assert b'"name": "update_dispute", "arguments"' not in b"".join(proxy.traffic)
    assert b'"name": "open_dispute", "arguments"' in b"".join(proxy.traffic)
