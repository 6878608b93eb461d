"""Changes and actions that wait for a person, and what became of them."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from pydantic import TypeAdapter
from sqlalchemy import bindparam, select

from governed_memory.kernel.decisions import Rule
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.groups import REVIEWS, Rows
from governed_memory.ledger.schema import reviews
from governed_memory.ledger.sql import AnyRow, Sql, new_id, with_key


@dataclass(frozen=True)
class ReviewBody:
    """A review's sealed part. `record` is the held write, and `target` what it would change.

    It is stored as JSON under these field names.
    """

    kind: ReviewKind
    causes: tuple[Rule, ...]
    reason: str
    person: str
    opened_at: datetime
    record: str | None = None
    target: str | None = None
    action: str | None = None
    arguments: str | None = None
    expires: datetime | None = None
    decided_by: str | None = None
    decided_at: datetime | None = None
    note: str | None = None

    @property
    def records(self) -> list[str]:
        return [id for id in (self.record, self.target) if id]


@dataclass
class StoredReview:
    id: str
    conversation: str
    lookup: str
    status: ReviewStatus
    seq: int
    key: DataKey
    body: ReviewBody


_BODY = TypeAdapter(ReviewBody)
_OF_TENANT = with_key(reviews).where(reviews.c.tenant == bindparam("tenant"))
_GET = _OF_TENANT.where(reviews.c.id == bindparam("id"))
_QUEUE = _OF_TENANT.where(reviews.c.status == bindparam("status")).order_by(reviews.c.seq)
_MANY = with_key(reviews).where(reviews.c.id.in_(bindparam("among", expanding=True)))
_PLACES = (
    select(reviews.c.id, reviews.c.conversation)
    .where(reviews.c.tenant == bindparam("tenant"), reviews.c.status.in_(bindparam("among", expanding=True)))
    .order_by(reviews.c.seq)
)
_OF_CONVERSATION = with_key(reviews).where(reviews.c.conversation == bindparam("conversation"))
_IDS = select(reviews.c.id).where(reviews.c.conversation.in_(bindparam("among", expanding=True)))
_DOOMED = select(reviews).where(reviews.c.id.in_(bindparam("among", expanding=True)))
_ALL_OPEN = select(reviews.c.id).where(reviews.c.status == ReviewStatus.OPEN.value)


class Reviews:
    def __init__(self, sql: Sql, rows: Rows) -> None:
        self._sql, self._rows = sql, rows

    def lookup(self, conversation: str, *request: object) -> str:
        """A keyed hash that is equal for the same request from the same conversation."""
        return self._sql.blind("review", conversation, *request)

    def get(self, id: str) -> StoredReview | None:
        if (row := self._sql.first(_GET, id=id, tenant=self._sql.tenant)) is None:
            return None
        self._rows.require(REVIEWS, row)
        return self._open(row)

    def get_many(self, ids: Collection[str]) -> list[StoredReview]:
        """Those of the tenant's reviews that exist, in the order asked for."""
        # With the tenant in the query, SQLite would walk the tenant's whole queue for each batch.
        rows = {row.id: row for row in self._sql.rows_among(_MANY, ids) if row.tenant == self._sql.tenant}
        for row in rows.values():
            self._rows.require(REVIEWS, row)
        return [self._open(rows[id]) for id in ids if id in rows]

    def queue(self, statuses: Collection[ReviewStatus]) -> list[AnyRow]:
        """The `id` and `conversation` of each, oldest first. Nothing is decrypted."""
        return list(self._sql.rows_among(_PLACES, [each.value for each in statuses], tenant=self._sql.tenant))

    def latest(self, lookup: str) -> StoredReview | None:
        row = max(self._rows.group(REVIEWS, lookup), key=lambda row: row.seq, default=None)
        return None if row is None else self._open(row)

    def with_status(self, status: ReviewStatus) -> list[StoredReview]:
        return [
            self._open(row) for row in self._sql.rows(_QUEUE, tenant=self._sql.tenant, status=status.value)
        ]

    def open_in_all_tenants(self) -> list[str]:
        """The ids of all open reviews, for counting. Nothing is decrypted."""
        return [row.id for row in self._sql.rows(_ALL_OPEN)]

    def of_conversation(self, conversation: str) -> list[StoredReview]:
        return [self._open(row) for row in self._sql.rows(_OF_CONVERSATION, conversation=conversation)]

    def ids_in(self, conversations: Collection[str]) -> list[str]:
        return [row.id for row in self._sql.rows_among(_IDS, conversations)]

    def destroy(self, ids: Collection[str]) -> None:
        self._rows.delete(reviews, list(self._sql.rows_among(_DOOMED, ids)))
        self._sql.destroy_keys(ids)

    def add(self, conversation: str, lookup: str, seq: int, body: ReviewBody) -> StoredReview:
        id = new_id("rev")
        review = StoredReview(id, conversation, lookup, ReviewStatus.OPEN, seq, self._sql.new_key(id), body)
        fixed = {
            "id": id,
            "tenant": self._sql.tenant,
            "conversation": conversation,
            "lookup": lookup,
            "seq": seq,
        }
        self._rows.insert(reviews, [fixed | self._changing_columns(review)])
        return review

    def save(self, review: StoredReview, status: ReviewStatus) -> None:
        review.status = status
        stored = [row for row in self._rows.group(REVIEWS, review.lookup) if row.id == review.id]
        self._rows.update(reviews, [(row, self._changing_columns(review)) for row in stored])

    def _open(self, row: AnyRow) -> StoredReview:
        key = self._sql.key_of(row)
        place = self._place(row.id, row.conversation, row.lookup, row.status)
        body = _BODY.validate_json(key.open(row.body, place))
        return StoredReview(
            row.id, row.conversation, row.lookup, ReviewStatus(row.status), row.seq, key, body
        )

    def _changing_columns(self, review: StoredReview) -> dict[str, object]:
        place = self._place(review.id, review.conversation, review.lookup, review.status)
        return {"status": review.status.value, "body": review.key.seal(_BODY.dump_json(review.body), place)}

    def _place(self, id: str, conversation: str, lookup: str, status: str) -> str:
        """What the body is sealed to, so that an UPDATE neither approves a review nor moves it."""
        return f"review/{id}/{conversation}/{lookup}/{status}/{self._sql.tenant}"
