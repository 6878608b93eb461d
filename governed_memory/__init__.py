"""Agent memory with taint tracking, purpose binding, privilege rules and an audit chain."""

from governed_memory.admin import Admin
from governed_memory.conversation import Conversation
from governed_memory.engine.audit_files import verify_audit, verify_statement
from governed_memory.engine.credentials import ClaimMapping, SignInThrottle
from governed_memory.errors import (
    Conflict,
    Denied,
    EmbedderError,
    FormatError,
    GovernedMemoryError,
    IdentityError,
    InvalidInput,
    MasterKeyError,
    NotFound,
    PolicyError,
    StorageError,
    TamperedError,
    Throttled,
)
from governed_memory.jobs import delivering_webhooks
from governed_memory.kernel.decisions import Decision, Rule, Verdict
from governed_memory.kernel.labels import Status, Trust
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.vault import VaultKey
from governed_memory.memory import GovernedMemory
from governed_memory.policies import load_policy
from governed_memory.restoring import restore
from governed_memory.results import Context, Hit, Record, Results, Review, as_json

__all__ = [
    "Admin",
    "ClaimMapping",
    "Conflict",
    "Context",
    "Conversation",
    "Decision",
    "Denied",
    "EmbedderError",
    "FormatError",
    "GovernedMemory",
    "GovernedMemoryError",
    "Hit",
    "IdentityError",
    "InvalidInput",
    "MasterKeyError",
    "NotFound",
    "Policy",
    "PolicyError",
    "Principal",
    "Record",
    "Results",
    "Review",
    "Rule",
    "SignInThrottle",
    "Status",
    "StorageError",
    "TamperedError",
    "Throttled",
    "Trust",
    "VaultKey",
    "Verdict",
    "as_json",
    "delivering_webhooks",
    "load_policy",
    "restore",
    "verify_audit",
    "verify_statement",
]
