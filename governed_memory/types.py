"""The types of less common results and arguments, for annotations."""

from governed_memory.authoring.changes import PolicyChange
from governed_memory.engine.credentials import AdmitOptions, ApiKey
from governed_memory.engine.erasure_plans import ErasurePlan, ErasureStep, Receipt, Sweep
from governed_memory.engine.inputs import WriteOptions
from governed_memory.engine.maintenance import Reindexing
from governed_memory.engine.policies import PolicyVersion
from governed_memory.engine.reports import Report, ReportFinding
from governed_memory.engine.webhooks import Webhook
from governed_memory.kernel.chain import Verification
from governed_memory.kernel.credentials import Grant
from governed_memory.kernel.labels import RatedLabel
from governed_memory.kernel.policy_sections import Slot
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus
from governed_memory.ledger.backups import LedgerCopy
from governed_memory.ledger.maintenance import Rotation, Stats
from governed_memory.ledger.master_keys import KeyProvider
from governed_memory.restoring import Restoration
from governed_memory.results import (
    Event,
    Explanation,
    Graph,
    Lineage,
    Listing,
    Quarantine,
    QuarantineNote,
    Reading,
    Relation,
)
from governed_memory.state import State, StateTransaction

__all__ = [
    "AdmitOptions",
    "ApiKey",
    "ErasurePlan",
    "ErasureStep",
    "Event",
    "Explanation",
    "Grant",
    "Graph",
    "KeyProvider",
    "LedgerCopy",
    "Lineage",
    "Listing",
    "PolicyChange",
    "PolicyVersion",
    "Quarantine",
    "QuarantineNote",
    "RatedLabel",
    "Reading",
    "Receipt",
    "Reindexing",
    "Relation",
    "Report",
    "ReportFinding",
    "Restoration",
    "ReviewKind",
    "ReviewStatus",
    "Rotation",
    "Slot",
    "State",
    "StateTransaction",
    "Stats",
    "Sweep",
    "Verification",
    "Webhook",
    "WriteOptions",
]
