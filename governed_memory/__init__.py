"""Agent memory with taint tracking, purpose binding, privilege rules and an audit chain."""

from governed_memory.admin import Admin
from governed_memory.conversation import Conversation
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
)
from governed_memory.identity import CallSite, PrincipalSource, Run
from governed_memory.kernel.chain import Verification
from governed_memory.kernel.decisions import Decision, Rule, Verdict
from governed_memory.kernel.grants import ClaimMapping, Grant
from governed_memory.kernel.labels import RatedLabel, Status, Trust
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.sections import Slot
from governed_memory.ledger.copying import LedgerCopy
from governed_memory.ledger.counting import Stats
from governed_memory.ledger.master_key import KeyProvider
from governed_memory.ledger.reviews import ReviewKind, ReviewStatus
from governed_memory.ledger.rotation import Rotation
from governed_memory.memory import GovernedMemory
from governed_memory.operations.acting import ParallelCalls
from governed_memory.operations.api_keys import AdmitOptions, ApiKey
from governed_memory.operations.chain_files import verify_audit
from governed_memory.operations.erasure.results import ErasurePlan, ErasureStep, Receipt, Sweep
from governed_memory.operations.reindexing import Reindexing
from governed_memory.operations.reporting import Report, ReportFinding
from governed_memory.operations.requests import WriteOptions
from governed_memory.operations.statements import verify_statement
from governed_memory.operations.throttling import SignInThrottle, Throttled
from governed_memory.policies import load_policy
from governed_memory.results import (
    Context,
    Event,
    Explanation,
    Hit,
    Lineage,
    Reading,
    Record,
    Results,
    Review,
    as_json,
)
from governed_memory.state import State, StateTransaction
from governed_memory.twins import async_twin

__all__ = [
    "Admin",
    "AdmitOptions",
    "ApiKey",
    "CallSite",
    "ClaimMapping",
    "Conflict",
    "Context",
    "Conversation",
    "Decision",
    "Denied",
    "EmbedderError",
    "ErasurePlan",
    "ErasureStep",
    "Event",
    "Explanation",
    "FormatError",
    "GovernedMemory",
    "GovernedMemoryError",
    "Grant",
    "Hit",
    "IdentityError",
    "InvalidInput",
    "KeyProvider",
    "LedgerCopy",
    "Lineage",
    "MasterKeyError",
    "NotFound",
    "ParallelCalls",
    "Policy",
    "PolicyError",
    "Principal",
    "PrincipalSource",
    "RatedLabel",
    "Reading",
    "Receipt",
    "Record",
    "Reindexing",
    "Report",
    "ReportFinding",
    "Results",
    "Review",
    "ReviewKind",
    "ReviewStatus",
    "Rotation",
    "Rule",
    "Run",
    "SignInThrottle",
    "Slot",
    "State",
    "StateTransaction",
    "Stats",
    "Status",
    "StorageError",
    "Sweep",
    "TamperedError",
    "Throttled",
    "Trust",
    "Verdict",
    "Verification",
    "WriteOptions",
    "as_json",
    "async_twin",
    "load_policy",
    "verify_audit",
    "verify_statement",
]
