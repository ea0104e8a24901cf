"""A command gets a secret in its environment, and a command that cannot read it never fails the target."""

import json
import sys

import pytest

from processes import get_check_verdicts, launch_reference, run_acceptance


@pytest.mark.parametrize(
    ("command", "is_run"),
    [
        (["sh", "-ec", 'printf %s "{token}" > token.txt; exit 1'], True),
        (["sh", "-c", "printf %s '{token}' > token.txt"], False),
        ([sys.executable, "-c", "open('token.txt', 'w').write(\"{token}\")"], False),
    ],
)
def test_a_secret_placeholder_needs_a_shell_to_expand_it(tmp_path, command, is_run):
    with launch_reference() as profile:
        profile.write_text(f"{profile.read_text()}\n[steps.revoke]\ncommand = {json.dumps(command)}\n")
        _, results = run_acceptance(profile, "-k", "revocation.window", "--revision=2026-07-28", cwd=tmp_path)
        token_prefixes = [path.read_text()[:3] for path in profile.parent.glob("token.txt")]

    assert get_check_verdicts(results, "revocation.window") == {"inconclusive" if is_run else "untested"}
    assert token_prefixes == (["eyJ"] if is_run else [])
