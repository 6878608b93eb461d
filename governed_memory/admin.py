"""`Admin`: reviews, quarantine, erasure, policy and the audit chain of one tenant."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from enum import StrEnum
from functools import partial
from typing import Any, TypeVar, Unpack

from governed_memory.engine import (
    audit,
    credentials,
    erasure,
    erasure_plans,
    events,
    explanations,
    exports,
    inspection,
    policies,
    queues,
    reports,
    restores,
    reviews,
    webhooks,
)
from governed_memory.engine.audit_files import Progress, StatementSource, checked_path
from governed_memory.engine.credentials import ApiKey, KeyOptions
from governed_memory.engine.erasure_plans import ErasurePlan, Receipt, Sweep
from governed_memory.engine.erasure_reach import checked_selector
from governed_memory.engine.inputs import (
    checked_batch,
    checked_count,
    checked_flag,
    checked_fraction,
    checked_span,
    checked_text,
    checked_time,
)
from governed_memory.engine.policies import PolicyVersion
from governed_memory.engine.reads import checked_page
from governed_memory.engine.reports import Report
from governed_memory.engine.webhooks import LOCAL_CONSOLE, Webhook
from governed_memory.engine.work import Call, Core, Operation, require
from governed_memory.errors import InvalidInput
from governed_memory.kernel.access import AUDITOR, REVIEWER, may_administer
from governed_memory.kernel.chain import Verification
from governed_memory.kernel.decisions import PERMITTED, Verdict
from governed_memory.kernel.names import OWN, checked_audience, checked_name, checked_names, optional_name
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus
from governed_memory.ledger.maintenance import Stats, stats
from governed_memory.policies import PolicySource, with_its_text
from governed_memory.results import Event, Explanation, Lineage, Listing, Quarantine, Record, Review, as_json

Choice = TypeVar("Choice", bound=StrEnum)
_LAST_EVENT = 2**62


def _checked_id(value: object, argument: str) -> str:
    """Ids get pasted, and none has a space in it."""
    return checked_name(value, argument).strip()


def _optional_text(value: object, argument: str) -> str | None:
    return None if value in (None, "") else checked_text(value, argument)


def _checked_choice(value: object, choices: type[Choice], argument: str) -> Choice:
    if not isinstance(value, str) or value not in list(choices):
        raise InvalidInput(f"{argument} must be one of {', '.join(choices)}.")
    return choices(value)


class Admin:
    """Get one from `GovernedMemory.admin`.

    The role `admin` may make every call. `reviewer` decides about records and reviews, and `auditor`
    reads the chain, which holds nobody's text. Any other call raises `Denied`, and is audited.
    """

    def __init__(self, core: Core, principal: Principal) -> None:
        self._core = core
        self._principal = principal

    def reviews(
        self,
        status: str | Sequence[str] = "open",
        *,
        user: str | None = None,
        kind: str | None = None,
        containing: str | None = None,
        newest_first: bool = False,
        limit: int | None = None,
        offset: int = 0,
    ) -> Listing[Review]:
        """Oldest first, of one status or several.

        `containing` is words that must all be in a review's texts, keys, action, arguments, rules or note.
        """
        statuses = checked_names(status, "status") or ("",)
        wanted = queues.Wanted(
            tuple(_checked_choice(each, ReviewStatus, "status") for each in statuses),
            optional_name(user, "user"),
            None if kind is None else _checked_choice(kind, ReviewKind, "kind"),
            _optional_text(containing, "containing"),
        )
        with self._call("reviews", REVIEWER) as call:
            page, newest_first = checked_page(limit, offset), checked_flag(newest_first, "newest_first")
            return queues.queue(call, wanted, page, newest_first=newest_first)

    def review(self, review_id: str) -> Review:
        with self._changing("reviews", REVIEWER) as operation:
            return queues.shown(operation, [reviews.one(operation, _checked_id(review_id, "review_id"))])[0]

    def approve(self, review_id: str, note: str | None = None) -> Review:
        """Carry out a held change, or let a held action run once. Raises `Conflict` unless it is open.

        `note` says why. It is kept with the review, and stays off the chain.
        """
        with self._changing("approve", REVIEWER) as operation:
            id, note = _checked_id(review_id, "review_id"), _optional_text(note, "note")
            return queues.shown(operation, [reviews.approve(operation, id, note)])[0]

    def reject(self, review_id: str, note: str | None = None) -> Review:
        with self._changing("reject", REVIEWER) as operation:
            id, note = _checked_id(review_id, "review_id"), _optional_text(note, "note")
            return queues.shown(operation, [reviews.reject(operation, id, note)])[0]

    def records(
        self,
        *,
        user: str | None = None,
        audience: str | None = None,
        purpose: str | None = None,
        containing: str | None = None,
        withheld: bool = False,
        limit: int | None = None,
        offset: int = 0,
    ) -> Listing[Record]:
        """The current and held records of a user or a shared space, newest first, withheld ones too.

        Args:
            user: Their own space, what they wrote to shared ones, and what lists them as a reader.
            purpose: What each record's `recall` is judged for. The default is the best purpose for each.
            containing: Words that must all be in its text, key or ref.
            withheld: Only those that would not be recalled.
        """
        with self._call("records", REVIEWER) as call:
            sought = inspection.Sought(
                optional_name(user, "user"),
                None if audience is None else checked_audience(audience),
                optional_name(purpose, "purpose"),
                _optional_text(containing, "containing"),
                checked_flag(withheld, "withheld"),
            )
            if sought.user is None and sought.audience in (None, OWN):
                raise InvalidInput('Name a user, or a shared space such as "tenant" or "team:support".')
            return inspection.records(call, sought, checked_page(limit, offset))

    def quarantines(self, *, limit: int | None = None, offset: int = 0) -> Listing[Quarantine]:
        """The quarantines that hold a record, the latest first."""
        with self._call("quarantines", REVIEWER) as call:
            return reviews.quarantines(call, checked_page(limit, offset))

    def lineage(self, record_id: str) -> Lineage:
        """What quarantining this record would reach."""
        with self._changing("lineage", REVIEWER) as operation:
            return reviews.lineage(operation, _checked_id(record_id, "record_id"))

    def quarantine(self, record_id: str, reason: str | None = None, *, cascade: bool = True) -> Lineage:
        """Withhold a record and its descendants, and taint their readers. `reason` stays off the chain."""
        with self._changing("quarantine", REVIEWER) as operation:
            id, cascade = _checked_id(record_id, "record_id"), checked_flag(cascade, "cascade")
            return reviews.quarantine(operation, id, _optional_text(reason, "reason"), cascade=cascade)

    def release(self, record_id: str) -> Lineage:
        """Undo the quarantine that began at this record, and nothing else."""
        with self._changing("release", REVIEWER) as operation:
            return reviews.release(operation, _checked_id(record_id, "record_id"))

    def endorse(self, record_id: str) -> Record:
        """Trust this one version, whatever its origins or the scanner say."""
        with self._changing("endorse", REVIEWER) as operation:
            return reviews.endorse(operation, _checked_id(record_id, "record_id"))

    def policy(self) -> Policy:
        """The policy in force for this tenant."""
        with self._call("policy", REVIEWER, AUDITOR) as call, call.snapshot() as operation:
            return operation.policy

    def set_policy(
        self,
        policy: PolicySource | None,
        *,
        toml: str | None = None,
        note: str | None = None,
        if_version: int | None = None,
    ) -> Policy:
        """Store this tenant's own policy, which every process then uses in place of its `policy=`.

        None removes it. Each change is a version in `policy_history`.

        Args:
            toml: The text that `policy` was read from, to keep its comments. A file's is kept anyway.
            if_version: Raise `Conflict` unless this is still the latest version; 0 if there is none.
        """
        with self._call("set_policy") as call:
            stored, toml = with_its_text(policy, toml)
            if_version = None if if_version is None else checked_count(if_version, "if_version")
            with call.transaction() as operation:
                return policies.store(operation, stored, toml, _optional_text(note, "note"), if_version)

    def policy_history(self) -> list[PolicyVersion]:
        """Every version of the tenant's own policy, oldest first. To go back, set one's `settings` again."""
        with self._call("policy", REVIEWER, AUDITOR) as call, call.snapshot() as operation:
            return policies.history(operation)

    def accept_clock(self) -> None:
        """Set the tenant's time back to the clock's, after a clock that ran ahead has been corrected.

        Records, keys and approvals that expire between the two times are valid again.
        """
        with self._changing("accept_clock") as operation:
            previous, operation.now = operation.now, operation.clock
            operation.audit(PERMITTED, previous_time=previous.isoformat())

    def events(
        self,
        *,
        after: int = 0,
        before: int | None = None,
        limit: int | None = None,
        last: int | None = None,
        user: str | None = None,
        verdict: str | None = None,
        call: str | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        on_altered: Callable[[int], object] | None = None,
    ) -> list[Event]:
        """Oldest first: those that match between two sequence numbers, or only the `last` so many of them.

        Args:
            user: A name or a pseudonym: what they did, and look-ups or exports of them. Asking is audited.
            verdict: "withhold" also finds the reads that withheld something.
            call: An operation, such as "write", or an action's name.
            until: The first time that is left out.
            on_altered: Is given the number of an event that is not as signed, which is then left out.
                Without it, such an event raises `TamperedError`.
        """
        with self._call("events", AUDITOR) as asking:
            wanted = events.EventFilter(
                None if verdict is None else _checked_choice(verdict, Verdict, "verdict"),
                optional_name(call, "call"),
                None if since is None else checked_time(since, "since"),
                None if until is None else checked_time(until, "until"),
            )
            between = range(
                checked_count(after, "after", _LAST_EVENT) + 1,
                _LAST_EVENT if before is None else checked_count(before, "before", _LAST_EVENT),
            )
            limit = None if limit is None else checked_count(limit, "limit", _LAST_EVENT)
            last = None if last is None else min(checked_count(last, "last"), _LAST_EVENT)
            person = None if user is None else events.pseudonym_of(asking, checked_name(user, "user"))
            return events.find(asking, wanted, person, between, limit, last, on_altered)

    def explain(self, event: int) -> Explanation:
        """In plain words, why the decision of that sequence number fell as it did, and what led to it."""
        with self._changing("explain", REVIEWER) as operation:
            return explanations.explain(operation, checked_count(event, "event", 2**62))

    def report(self, *, since: date | str | timedelta | None = None) -> Report:
        """What was withheld, held or denied, or would have been but for monitor mode.

        `since` is a time, or an age.
        """
        with self._call("report", AUDITOR) as call, call.snapshot() as operation:
            if isinstance(since, timedelta):
                since = operation.now - abs(checked_span(since, "since"))
            return reports.report(operation, None if since is None else checked_time(since, "since"))

    def stats(self) -> Stats:
        """How much this tenant holds, and the ledger's size. There is no text in it."""
        with self._call("stats", AUDITOR):
            return stats(self._core.ledger.database, self._principal.tenant)

    def verify(
        self, *, head: StatementSource | None = None, progress: Progress | None = None
    ) -> Verification:
        """Check the chain, and the rows that gates and erasures rely on. The result says where one is wrong.

        With `head`, one that was kept elsewhere, it also finds a rollback.
        """
        with self._call("verify", AUDITOR) as call:
            verification = audit.verify(call, head, progress)
            call.measurement.is_verified = verification.ok
            return verification

    def reseal(self) -> None:
        """Accept the tenant's rows as they now are, but for what was erased. Prefer a backup."""
        with self._call("reseal") as call:
            restores.reseal(call)

    def public_key(self) -> str:
        """The Ed25519 key, in hex, that checks all that this memory signs."""
        with self._call("public_key", AUDITOR):
            return self._core.ledger.keyring.signing.public_key().public_bytes_raw().hex()

    def head(self) -> dict[str, Any]:
        """The chain's newest place, as signed JSON to keep where this database's owner cannot change it."""
        with self._call("head", AUDITOR) as call, call.snapshot() as operation:
            return audit.signed_head(operation)

    def export_audit(
        self, file: str | os.PathLike[str], *, overwrite: bool = False, progress: Progress | None = None
    ) -> dict[str, Any]:
        """Write the chain to a file for `verify_audit`. Returns the signed head that it ends at."""
        with self._call("export_audit", AUDITOR) as call:
            overwrite = checked_flag(overwrite, "overwrite")
            return audit.export(call, checked_path(file), progress, overwrite=overwrite)

    def plan_erasure(
        self,
        *,
        subject: str | None = None,
        ids: Iterable[str] | None = None,
        key: str | None = None,
        source: str | None = None,
        ref: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        query: str | None = None,
        min_score: float = 0.6,
        include_lineage: bool = False,
        several_people: bool = False,
        keep: Iterable[str] = (),
    ) -> ErasurePlan:
        """List what erasing would destroy, and destroy nothing. A record must meet every selector given.

        Args:
            subject: Alone, the whole person: their space, conversations, held changes and name too.
            key: Records with this key, in any space and namespace.
            metadata: A filter, as in a search.
            query: Records that hold all its words. Those `min_score` alike in meaning are listed as related.
            include_lineage: Also the related records and conversations that lineage ties to these.
            several_people: Let a selector with no `subject` or `ids` match more than one person's records.
            keep: The ids of records to leave out. A person's name stays while a record of their own does.
        """
        with self._call("plan_erasure", REVIEWER) as call:
            selector = checked_selector(subject, ids, key, source, ref, metadata, query, keep)
            if not checked_fraction(min_score, "min_score"):
                raise InvalidInput("min_score=0 is a wildcard: it would list every record. Raise it.")
            return erasure_plans.plan_erasure(
                call,
                selector,
                min_score=min_score,
                include_lineage=checked_flag(include_lineage, "include_lineage"),
                several_people=checked_flag(several_people, "several_people"),
            )

    def erasure_plan(self, plan_id: str) -> ErasurePlan:
        """A plan that was made earlier. Raises `Conflict` once it is carried out, or out of date."""
        with self._call("plan_erasure", REVIEWER) as call:
            return erasure_plans.planned(call, _checked_id(plan_id, "plan_id"))

    def erase(self, plan_id: str, *, idempotency_key: str, reference: str | None = None) -> Receipt:
        """Carry out a plan. A repeat retries what failed or was cut short, else returns the same receipt.

        `reference`, such as a ticket's number, is signed into the receipt for good. Keep names out of it.
        """
        with self._call("erase", REVIEWER) as call:
            key, reference = (
                checked_name(idempotency_key, "idempotency_key"),
                optional_name(reference, "reference"),
            )
            return erasure.erase(call, _checked_id(plan_id, "plan_id"), key, reference)

    def receipts(self) -> list[Receipt]:
        """Of every erasure that was begun, in the order they were planned."""
        with self._call("receipts", REVIEWER, AUDITOR) as call, call.snapshot() as operation:
            return erasure.receipts(operation)

    def forget_chroma(self, chroma_id: str) -> None:
        """Declare that a Chroma which a receipt names is gone for good. Later receipts say so."""
        with self._changing("forget_chroma") as operation:
            erasure.forget_chroma(operation, _checked_id(chroma_id, "chroma_id"))

    def sweep(self, *, dry_run: bool = False) -> Sweep:
        """Destroy what has expired, and what the policy's `[retention]` no longer keeps."""
        with self._call("sweep") as call:
            return erasure.sweep(call, dry_run=checked_flag(dry_run, "dry_run"))

    def export(self, subject: str, *, release: Iterable[str] = ()) -> dict[str, Any]:
        """All that is held about a person, as JSON's types.

        Other people's records about them are listed by id, under `others_records`. Those in `release` are
        included whole.
        """
        document: dict[str, Any] = self._export(subject, release, as_json)
        return document

    def export_to(self, file: str | os.PathLike[str], subject: str, *, release: Iterable[str] = ()) -> None:
        """Stream `export` to a new file that only its owner can read. It appears once it is whole."""
        with exports.new_file(checked_path(file)) as draft:
            self._export(subject, release, partial(exports.write_json, draft))

    def _export(self, subject: str, release: Iterable[str], take: Callable[[Any], Any]) -> Any:
        with self._call("export") as call:
            ids = checked_batch([release] if isinstance(release, str) else release, "release")
            released = [_checked_id(id, "Each of release") for id in ids]
            return exports.export(call, checked_name(subject, "subject"), released, take)

    def create_key(
        self,
        name: str | None = None,
        *,
        expires: date | str | timedelta | None = None,
        **grants: Unpack[KeyOptions],
    ) -> ApiKey:
        """Make an API key for this tenant. Only this result has its `secret`. `name` says what it is for."""
        with self._changing("create_key") as operation:
            return credentials.create(operation, name, expires, grants)

    def keys(self) -> list[ApiKey]:
        """The tenant's API keys, oldest first."""
        with self._changing("keys") as operation:
            return credentials.listing(operation)

    def revoke_key(self, key_id: str) -> ApiKey:
        """Refuse an API key from now on, in every process."""
        with self._changing("revoke_key") as operation:
            return credentials.revoke(operation, _checked_id(key_id, "key_id"))

    def set_webhook(self, url: str, *, console: str = LOCAL_CONSOLE) -> Webhook:
        """Tell `url` when a review opens, is decided or lapses. Only this result has the new `secret`.

        `serve` sends the messages, or else `delivering_webhooks`. Each has a link into the `console`.
        """
        with self._changing("set_webhook") as operation:
            return webhooks.set_webhook(operation, url, console)

    def webhook(self) -> Webhook | None:
        with self._call("webhook") as call, call.snapshot() as operation:
            return webhooks.webhook(operation)

    def remove_webhook(self) -> None:
        """Send no more messages, and drop those that wait."""
        with self._changing("remove_webhook") as operation:
            webhooks.remove_webhook(operation)

    @contextmanager
    def _call(self, name: str, *roles: str) -> Iterator[Call]:
        with self._core.call(name, self._principal) as call:
            require(may_administer, self._principal, *roles)
            yield call

    @contextmanager
    def _changing(self, name: str, *roles: str) -> Iterator[Operation]:
        with self._call(name, *roles) as call, call.transaction() as operation:
            yield operation
