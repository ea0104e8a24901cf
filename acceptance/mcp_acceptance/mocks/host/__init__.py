"""The servers that an agent host is pointed at: a backend, its issuer, an approver and a scripted model."""
