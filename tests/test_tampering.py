import base64
import json

import pytest

from mcp_acceptance.drivers.approvals.alterations import build_alterations


@pytest.mark.parametrize(
    ("expiry", "shifted"), [(1800000000, 1800000001), ("2027-01-04T10:00:58Z", "2027-01-04T10:00:59Z")]
)
def test_altered_unsigned_state_is_still_decodable(expiry, shifted):
    state = base64.urlsafe_b64encode(json.dumps({"tool": "refund", "expires": expiry}).encode()).decode()

    altered = build_alterations(state, is_random=True)[0]

    assert json.loads(base64.urlsafe_b64decode(altered)) == {"tool": "refund", "expires": shifted}


@pytest.mark.parametrize(("ticket", "base"), [("abba", 16), ("zz9", 36), ("000000000000000000001234", 10), (41, 10)])
def test_altered_sequential_ticket_is_far_past_the_sequence(ticket, base):
    [altered] = build_alterations(ticket, is_random=False)

    assert int(str(altered), base) - int(str(ticket), base) > 1_000_000
