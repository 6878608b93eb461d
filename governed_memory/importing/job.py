"""One run of an import: its checked options, whom it writes as, and its tally."""

from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime

from governed_memory.errors import InvalidInput
from governed_memory.importing.items import MOST_LISTED, ImportOptions, ImportResult, Problem
from governed_memory.importing.receipts import Receipts
from governed_memory.kernel.decisions import Rule
from governed_memory.kernel.labels import ANY, Status
from governed_memory.kernel.names import OWN, TENANT, checked_name, checked_names
from governed_memory.kernel.principal import Principal
from governed_memory.memory import GovernedMemory, checked_memory
from governed_memory.operations.arguments import checked_flag
from governed_memory.operations.core import Call
from governed_memory.results import Record

TAKEN = "The memory has something else under this id, and keeps it."
DELETED = "What the memory had under this id was deleted. The option `restore` brings it in all the same."
CHANGED_IN_BOTH = "It has changed both here and in the memory since it was imported. The memory's is kept."


class Job:
    def __init__(self, memory: GovernedMemory, options: ImportOptions, caller: Principal | None) -> None:
        if unknown := options.keys() - ImportOptions.__annotations__.keys():
            raise InvalidInput(f"An import has no option {min(unknown)!r}.")
        self.memory = checked_memory(memory)
        # No public method tells the time, or what holds a key that no read shows.
        self._core = memory._core
        self.source = checked_name(options.get("source"), "source")
        self.purposes = checked_names(options.get("purposes"), "purposes")
        self.dry_run = checked_flag(options.get("dry_run", False), "dry_run")
        self.restore = checked_flag(options.get("restore", False), "restore")
        # A change to a record is made for a purpose that the record serves.
        purpose = options.get("purpose") or next((name for name in self.purposes if name != ANY), None)
        tenant = options.get("tenant", "default")
        self._caller = replace(caller or Principal("import"), tenant=tenant, purpose=purpose)
        self._on_problem = options.get("on_problem")
        self.receipts = Receipts(memory, tenant)
        self.result = ImportResult()

    def principal(self, user: str | None, audience: str = OWN) -> Principal:
        """Whoever imports holds the key, and so may fill any shared space."""
        if user is None and audience == OWN:
            raise InvalidInput("It has no owner.")
        who = self._caller if user is None else replace(self._caller, user=checked_name(user, "Its owner"))
        kind, _, name = audience.partition(":")
        if kind == TENANT:
            return replace(who, roles=(*who.roles, "publisher"))
        if kind == "team":
            return replace(who, teams=(*who.teams, name))
        return replace(who, agent=name) if kind == "agent" else who

    def now(self) -> datetime:
        return self._core.clock()

    def call(self, principal: Principal) -> AbstractContextManager[Call]:
        return self._core.call("import", principal)

    def refuse(self, where: str, reason: object) -> None:
        problem = Problem(where, str(reason))
        self.result.refused += 1
        if self.result.refused <= MOST_LISTED:
            self.result.problems.append(problem)
        if self._on_problem:
            self._on_problem(problem)

    def count(self, record: Record) -> None:
        result = self.result
        if record.status is Status.HELD:
            result.held += 1
            result.holds[str(record.decision)] += 1
        elif record.decision is not None and record.decision.rule is Rule.VERSION_REPEAT:
            result.repeated += 1
        else:
            result.stored += 1
        if record.label.flagged:
            result.flagged += 1
            if result.flagged <= MOST_LISTED:
                result.flagged_records.append((record.id, record.ref))
