"""The result of one check of the audit."""

from typing import NamedTuple


class AuditFinding(NamedTuple):
    """One result of the audit: a `message`, and whether it fails the audit (`is_leak`)."""

    is_leak: bool
    message: str
