"""`Admin`: reviews, quarantine, policy and the audit chain of one tenant."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from itertools import islice

from governed_memory.errors import InvalidInput
from governed_memory.kernel import chain
from governed_memory.kernel.chain import Verification
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.gates.access import AUDITOR, REVIEWER, may_administer
from governed_memory.kernel.names import checked_name
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.reviews import ReviewStatus
from governed_memory.operations import curating, explaining, reporting, reviewing
from governed_memory.operations.arguments import (
    checked_count,
    checked_flag,
    checked_span,
    checked_text,
    checked_time,
)
from governed_memory.operations.core import Call, Core, Operation, require
from governed_memory.operations.presenting import present_event
from governed_memory.operations.reporting import Report
from governed_memory.policies import PolicySource, load_policy
from governed_memory.results import Event, Explanation, Lineage, Record, Review


class Admin:
    """Get one from `GovernedMemory.admin`.

    The role `admin` may make every call. `reviewer` decides about records and reviews, and `auditor`
    reads the chain, which holds nobody's text. Any other call raises `Denied`, and is audited.
    """

    def __init__(self, core: Core, principal: Principal) -> None:
        self._core = core
        self._principal = principal

    def reviews(self, status: str = "open") -> list[Review]:
        """Oldest first."""
        if status not in list(ReviewStatus):
            raise InvalidInput(f"status must be one of {', '.join(ReviewStatus)}.")
        with self._changing("reviews", REVIEWER) as operation:
            return reviewing.queue(operation, ReviewStatus(status))

    def review(self, review_id: str) -> Review:
        with self._changing("reviews", REVIEWER) as operation:
            return reviewing.one(operation, checked_name(review_id, "review_id"))

    def approve(self, review_id: str) -> Review:
        """Carry out a held change, or let a held action run once. Raises `Conflict` unless it is open."""
        with self._changing("approve", REVIEWER) as operation:
            return reviewing.approve(operation, checked_name(review_id, "review_id"))

    def reject(self, review_id: str) -> Review:
        with self._changing("reject", REVIEWER) as operation:
            return reviewing.reject(operation, checked_name(review_id, "review_id"))

    def lineage(self, record_id: str) -> Lineage:
        """What quarantining this record would reach."""
        with self._changing("lineage", REVIEWER) as operation:
            return curating.lineage(operation, checked_name(record_id, "record_id"))

    def quarantine(self, record_id: str, reason: str | None = None, *, cascade: bool = True) -> Lineage:
        """Withhold a record and its descendants, and taint their readers. `reason` stays off the chain."""
        with self._changing("quarantine", REVIEWER) as operation:
            id, cascade = checked_name(record_id, "record_id"), checked_flag(cascade, "cascade")
            return curating.quarantine(
                operation, id, reason and checked_text(reason, "reason"), cascade=cascade
            )

    def release(self, record_id: str) -> Lineage:
        """Undo the quarantine that began at this record, and nothing else."""
        with self._changing("release", REVIEWER) as operation:
            return curating.release(operation, checked_name(record_id, "record_id"))

    def endorse(self, record_id: str) -> Record:
        """Trust this one version, whatever its origins or the scanner say."""
        with self._changing("endorse", REVIEWER) as operation:
            return curating.endorse(operation, checked_name(record_id, "record_id"))

    def policy(self) -> Policy:
        """The policy in force for this tenant."""
        with self._call("policy", REVIEWER, AUDITOR) as call, call.snapshot() as operation:
            return operation.policy

    def set_policy(self, policy: PolicySource | None) -> Policy:
        """Store this tenant's own policy, which every process then uses in place of its `policy=`.

        None removes it.
        """
        with self._changing("set_policy") as operation:
            stored = None if policy is None else load_policy(policy)
            operation.ledger.tenant.policy = stored.canonical.decode() if stored else None
            previous, operation.policy = operation.policy, stored or self._core.policy
            operation.audit(PERMITTED, previous_policy=previous.hash, stored=stored is not None)
            return operation.policy

    def events(self, *, after: int = 0, limit: int | None = None, last: int | None = None) -> list[Event]:
        """Oldest first: those after the sequence number `after`, and only the `last` so many if given."""
        with self._call("events", AUDITOR), self._core.ledger.snapshot(self._principal.tenant) as ledger:
            after = checked_count(after, "after", 2**62)
            if last is not None:
                after = max(after, ledger.tenant.head.seq - checked_count(last, "last"))
            links = islice(
                ledger.tenant.links(after), None if limit is None else checked_count(limit, "limit", 2**62)
            )
            return [present_event(link) for link in links]

    def explain(self, event: int) -> Explanation:
        """In plain words, why the decision of that sequence number fell as it did, and what led to it."""
        with self._changing("explain", REVIEWER) as operation:
            return explaining.explain(operation, checked_count(event, "event", 2**62))

    def report(self, *, since: date | str | timedelta | None = None) -> Report:
        """What was withheld, held or denied, or would have been but for monitor mode.

        `since` is a time, or an age.
        """
        with self._call("report", AUDITOR) as call, call.snapshot() as operation:
            if isinstance(since, timedelta):
                since = operation.now - abs(checked_span(since, "since"))
            return reporting.report(operation, None if since is None else checked_time(since, "since"))

    def verify(self) -> Verification:
        """Check every hash and signature. The result names the first event that is missing or altered."""
        tenant = self._principal.tenant
        with self._call("verify", AUDITOR), self._core.ledger.snapshot(tenant) as ledger:
            key = self._core.ledger.keyring.signing.public_key()
            result = chain.verify(key, tenant, ledger.tenant.links_to_verify(), ledger.tenant.head)
            if result.ok and not ledger.tenant.is_authentic:
                problem = "The recorded head was altered, so events may be missing from here on."
                return Verification(False, result.events, ledger.tenant.head.seq + 1, problem)
            return result

    @contextmanager
    def _call(self, name: str, *roles: str) -> Iterator[Call]:
        with self._core.call(name, self._principal) as call:
            require(may_administer, self._principal, *roles)
            yield call

    @contextmanager
    def _changing(self, name: str, *roles: str) -> Iterator[Operation]:
        with self._call(name, *roles) as call, call.transaction() as operation:
            yield operation
