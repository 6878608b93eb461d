"""One tenant's tables, for the length of one transaction."""

from governed_memory.ledger.api_keys import ApiKeys
from governed_memory.ledger.conversations import Conversations
from governed_memory.ledger.embedding import SETTING, Embedding, parsed
from governed_memory.ledger.erasures import Erasures
from governed_memory.ledger.flows import Flows
from governed_memory.ledger.people import People
from governed_memory.ledger.records import Records
from governed_memory.ledger.reviews import Reviews
from governed_memory.ledger.schema import settings
from governed_memory.ledger.sql import Sql
from governed_memory.ledger.state import StateEntries
from governed_memory.ledger.survey import Survey
from governed_memory.ledger.tenants import Tenant


class Transaction:
    def __init__(self, sql: Sql, *, lock: bool) -> None:
        self._sql = sql
        self._embedding: Embedding | None = None
        self.tenant = Tenant(sql, lock=lock)
        self.people = People(sql)
        self.conversations = Conversations(sql)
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
        if self._embedding is None and (stored := self._sql.setting(SETTING)):
            self._embedding = parsed(stored)
        return self._embedding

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
