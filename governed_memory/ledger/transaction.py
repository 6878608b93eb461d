"""One tenant's tables for the length of one transaction, and the embedder that the ledger records."""

import json
from dataclasses import asdict, dataclass, field
from functools import lru_cache

from governed_memory.ledger.api_keys import ApiKeys
from governed_memory.ledger.conversations import Conversations, Flows
from governed_memory.ledger.digest import Versions
from governed_memory.ledger.erasure_log import store_entry
from governed_memory.ledger.erasures import Erasures, Survey
from governed_memory.ledger.evidence import EvidenceLogs
from governed_memory.ledger.groups import Rows
from governed_memory.ledger.heads import Heads
from governed_memory.ledger.outbox import Outbox
from governed_memory.ledger.people import People
from governed_memory.ledger.policies import Policies
from governed_memory.ledger.records import Content, Records
from governed_memory.ledger.reviews import Reviews
from governed_memory.ledger.schema import EMBEDDER_SETTING, settings
from governed_memory.ledger.sql import Sql
from governed_memory.ledger.state import StateEntries
from governed_memory.ledger.tenants import Tenant

_NODES = 8_192
FINGERPRINT_SETTING = "embedder_fingerprint"


@dataclass(frozen=True)
class Embedding:
    """Stored as JSON under these field names. Replacing it moves every tenant's revision.

    Attributes:
        generation: New for each reindex, so that nothing made from earlier vectors passes for current.
        unfinished: A reindex is under way, so some vectors are still another embedder's.
        by_passage: Long texts have a vector for each passage. Before format 3 they had one.
    """

    name: str
    size: int
    generation: str = ""
    unfinished: bool = False
    by_passage: bool = False

    @property
    def stored(self) -> str:
        return json.dumps(asdict(self))


@lru_cache(maxsize=16)
def parse_embedding(stored: str) -> Embedding:
    return Embedding(**json.loads(stored))


def searchable_text(content: Content) -> str:
    return content.index if isinstance(content.index, str) else content.text


@dataclass(frozen=True)
class Known:
    """What a process carries from one transaction to the next. The digest says which of it is current."""

    heads: Heads = field(default_factory=Heads)
    rows: Versions | None = None
    nodes: Versions = field(default_factory=lambda: Versions(_NODES))


class Transaction:
    """One call's view of a tenant's tables. `after` is the call before it in the same transaction."""

    def __init__(
        self, sql: Sql, *, lock: bool, known: Known | None = None, after: "Transaction | None" = None
    ) -> None:
        self.sql = self._sql = sql
        self._known = known = known or Known()
        seen = known.heads.seen.get(sql.tenant)
        self.tenant: Tenant = (
            after.tenant.next(sql) if after else Tenant(sql, lock=lock, seen=seen, nodes=known.nodes)
        )
        self.rows = rows = Rows(sql, self.tenant.digest, known.rows)
        self.people = People(sql, rows)
        self.conversations = Conversations(sql, rows)
        self.evidence = EvidenceLogs(sql, rows, self.conversations)
        self.records = Records(sql, rows, self.tenant)
        self.flows = Flows(sql, rows)
        self.reviews = Reviews(sql, rows)
        self.state = StateEntries(sql, self.people)
        self.policies = Policies(sql, rows)
        self.survey = Survey(sql)
        self.outbox = Outbox(sql)
        self.api_keys = ApiKeys(sql, rows, self.people)
        self.erasures = Erasures(sql, rows)

    def next(self) -> "Transaction":
        return Transaction(self._sql.next(), lock=True, known=self._known, after=self)

    @property
    def embedding(self) -> Embedding | None:
        stored = self.tenant.embedder = self.tenant.embedder or self._sql.setting(EMBEDDER_SETTING)
        return parse_embedding(stored) if stored else None

    @property
    def fingerprint(self) -> str | None:
        """What the embedder returns for a fixed text. None until it has embedded a write."""
        return self._sql.setting(FINGERPRINT_SETTING)

    def set_once(self, name: str, value: str) -> str:
        """The setting as it now stands: settings are the whole ledger's, so another tenant may be first."""
        self._sql.upsert(settings, [{"name": name, "value": value}])
        return self._sql.setting(name) or value

    def finish(self) -> None:
        """End the call. Its events and the head are written by the tenant's `flush`, once for all calls."""
        self.records.flush()
        self.conversations.flush()
        self.flows.flush()
        self._sql.flush_keys()
        store_entry(self._sql)
        self.tenant.count_call()

    def flush(self) -> None:
        self.finish()
        self.tenant.flush()
