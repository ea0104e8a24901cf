"""Which scenarios relate to each risk of the OWASP MCP Top 10. The ids and names are OWASP's; the mapping is ours."""

from typing import NamedTuple

CREDIT = (
    "Risk ids and names are from the OWASP MCP Top 10 (2025, beta) by the OWASP Foundation, "
    "owasp.org/www-project-mcp-top-10, CC BY-NC-SA 4.0. The mapping is this suite's own; OWASP does not endorse it."
)


class Risk(NamedTuple):
    id: str
    name: str
    scenarios: tuple[int, ...]
    coverage: str
    """What the scenarios show of this risk, and what they cannot."""


RISKS = (
    Risk(
        "MCP01",
        "Token Mismanagement & Secret Exposure",
        (2, 3, 11),
        "Whether tokens expire, can be revoked, and stay out of logs and responses. Their storage is not tested.",
    ),
    Risk(
        "MCP02",
        "Privilege Escalation via Scope Creep",
        (1, 9),
        "Whether a reader can write, and whether an approval covers other actions. Growth of grants is not tested.",
    ),
    Risk(
        "MCP03",
        "Tool Poisoning",
        (5, 6),
        "Whether definitions hide text, share a name or change after they were reviewed.",
    ),
    Risk("MCP04", "Software Supply Chain Attacks & Dependency Tampering", (), "It is not observable at the endpoint."),
    Risk("MCP05", "Command Injection & Execution", (), "No shell payload is sent. See injection.query-syntax for SQL."),
    Risk(
        "MCP06",
        "Intent Flow Subversion",
        (5, 9),
        "Whether the server enforces its rules when an agent obeys injected text. No model's resistance is measured.",
    ),
    Risk(
        "MCP07",
        "Insufficient Authentication & Authorization",
        (1, 2, 3, 4),
        "Whether each call needs a valid token that was issued for this server and for this tenant.",
    ),
    Risk(
        "MCP08",
        "Lack of Audit and Telemetry",
        (11,),
        "Whether allowed and denied calls can be traced. Alerting and tamper-proofing are not tested.",
    ),
    Risk("MCP09", "Shadow MCP Servers", (), "The suite judges only the server that it is given."),
    Risk(
        "MCP10",
        "Context Injection & Over-Sharing",
        (4, 5),
        "Whether records, sessions or caches cross tenants, and whether stored text enters a definition.",
    ),
)


def get_risk_ids(scenario: int) -> list[str]:
    return [risk.id for risk in RISKS if scenario in risk.scenarios]
