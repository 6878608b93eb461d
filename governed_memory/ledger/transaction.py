"""One tenant's tables for the length of one transaction, and the embedder that the ledger records."""

import json
from dataclasses import asdict, dataclass
from functools import lru_cache

from governed_memory.ledger.api_keys import ApiKeys
from governed_memory.ledger.conversations import Conversations, Flows
from governed_memory.ledger.erasures import Erasures, Survey
from governed_memory.ledger.evidence import EvidenceLogs
from governed_memory.ledger.people import People
from governed_memory.ledger.records import Content, Records
from governed_memory.ledger.reviews import Reviews
from governed_memory.ledger.schema import settings
from governed_memory.ledger.sql import Sql
from governed_memory.ledger.state import StateEntries
from governed_memory.ledger.tenants import Tenant

EMBEDDER_SETTING = "embedder"
FINGERPRINT_SETTING = "embedder_fingerprint"


@dataclass(frozen=True)
class Embedding:
    """Stored as JSON under these field names. Replacing it moves every tenant's revision.

    Attributes:
        generation: New for each reindex, so that nothing made from earlier vectors passes for current.
        unfinished: A reindex is under way, so some vectors are still another embedder's.
    """

    name: str
    size: int
    generation: str = ""
    unfinished: bool = False

    @property
    def stored(self) -> str:
        return json.dumps(asdict(self))


@lru_cache(maxsize=16)
def parse_embedding(stored: str) -> Embedding:
    return Embedding(**json.loads(stored))


def searchable_text(content: Content) -> str:
    return content.index if isinstance(content.index, str) else content.text


class Transaction:
    def __init__(self, sql: Sql, *, lock: bool) -> None:
        self._sql = sql
        self._embedding: Embedding | None = None
        self.tenant = Tenant(sql, lock=lock)
        self.people = People(sql)
        self.conversations = Conversations(sql)
        self.evidence = EvidenceLogs(sql, self.conversations)
        self.records = Records(sql, self.tenant)
        self.flows = Flows(sql)
        self.reviews = Reviews(sql)
        self.state = StateEntries(sql, self.people)
        self.survey = Survey(sql)
        self.api_keys = ApiKeys(sql)
        self.erasures = Erasures(sql)

    @property
    def embedding(self) -> Embedding | None:
        # Not a cached_property: in Python 3.11, every thread would wait for this one's query.
        if self._embedding is None and (stored := self._sql.setting(EMBEDDER_SETTING)):
            self._embedding = parse_embedding(stored)
        return self._embedding

    @property
    def fingerprint(self) -> str | None:
        """What the embedder returns for a fixed text. None until it has embedded a write."""
        return self._sql.setting(FINGERPRINT_SETTING)

    def set_once(self, name: str, value: str) -> str:
        """The setting as it now stands: settings are the whole ledger's, so another tenant may be first."""
        self._sql.upsert(settings, [{"name": name, "value": value}])
        return self._sql.setting(name) or value

    def flush(self) -> None:
        self.records.flush()
        self.conversations.flush()
        self.flows.flush()
        self._sql.flush_keys()
        self.tenant.flush()
