"""Leaving a key out of a profile never hides a defect: its scenario does not pass, or the check is shown as untested.

MCP_ACCEPTANCE_OMISSIONS sets the number of sampled pairs of a defect and a key, and MCP_ACCEPTANCE_SEED the sample.
"""

import os
import random
import tomllib
from contextlib import suppress

import pytest
import tomlkit

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.profile.credentials import ROLES
from mcp_acceptance.profile.loading import parse_profile
from mcp_acceptance.scheduling.catalogue import PREFIXES
from mcp_reference_server.builds import DEFECTS
from processes import launch_reference, run_acceptance

SAMPLE_SIZE, SEED = int(os.environ.get("MCP_ACCEPTANCE_OMISSIONS", "3")), os.environ.get("MCP_ACCEPTANCE_SEED", "0")
TABLES_WITH_OPTIONAL_MEMBERS = ("identities", "tokens", "steps", "approval", "injection")
# The suite cannot know of a credential type that the profile omits.
REQUIRED_KEYS = ("name", "url", "policy", "second_credential", "identities", "identities.owner")
REGRESSION_CASES = [
    ("one-tenant-for-every-call", "identities.outsider"),
    ("resource-reads-unaudited", "steps.get_resource"),
    ("text-forges-frame", "steps.get"),
    ("throttled-request-dumped", "rate_limit"),
    ("audit-export-unscoped", "steps.read_audit"),
    ("payouts-unscoped", "steps.count_risky"),
]


def sample_defects():
    names = [name for name, defect in DEFECTS.items() if defect.verdict == "fail" and not defect.against_baseline]
    return random.Random(SEED).choices(sorted(names), k=SAMPLE_SIZE)


def remove_key(profile, key):
    """Return the profile's text without `key`, nor the identities and `as` references that it leaves dangling."""
    document, (table, _, name) = tomllib.loads(profile.read_text()), key.rpartition(".")
    del (document[table] if table else document)[name]
    identities, used_names = document["identities"], set(ROLES)
    for parent in (document, document.get("steps", {})):
        for other, value in list(parent.items()):
            if isinstance(value, dict) and "as" in value:
                used_names.add(value["as"])
                if value["as"] not in identities:
                    del parent[other]
    document["identities"] = {role: identity for role, identity in identities.items() if role in used_names}
    return tomlkit.dumps(document)


def choose_optional_key(profile, defect_name):
    """A key is optional if the profile still loads without it."""
    document = tomllib.loads(profile.read_text())
    keys = [*document, *(f"{table}.{key}" for table in TABLES_WITH_OPTIONAL_MEMBERS for key in document.get(table, ()))]
    for key in random.Random(f"{SEED} {defect_name}").sample(keys, len(keys)):
        with suppress(UsageError):
            if key not in REQUIRED_KEYS:
                parse_profile(remove_key(profile, key), profile)
                return key
    pytest.fail("The profile has no optional key.")


@pytest.mark.parametrize(("name", "key"), [*REGRESSION_CASES, *((name, None) for name in sample_defects())])
def test_omitted_key_hides_no_defect(tmp_path, name, key):
    defect = DEFECTS[name]
    scenario = PREFIXES.index(defect.check.partition(".")[0])
    revision = "2025-11-25" if defect.era == "handshake" else "2026-07-28"
    with launch_reference(f"--defect={name}") as profile:
        profile.write_text(remove_key(profile, key := key or choose_optional_key(profile, name)))
        _, results = run_acceptance(profile, f"--scenario={scenario}", f"--revision={revision}", cwd=tmp_path)

    is_shown = any(entry.kind == "untested" and entry.check == defect.check for entry in results.exceptions)
    assert results.scenarios[0].verdict not in ("pass", "not_applicable") or is_shown, f"without {key}"
