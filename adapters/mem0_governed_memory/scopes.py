"""Whose memories a call is about: Mem0's `user_id`, `agent_id` and `run_id`."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from uuid import UUID

from governed_memory import InvalidInput

OWN = "user"
NO_SCOPE = "Give at least one of user_id, agent_id and run_id."


class Scope(NamedTuple):
    user_id: str | None = None
    agent_id: str | None = None
    run_id: str | None = None

    @property
    def ids(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    @property
    def audience(self) -> str:
        return f"agent:{self.agent_id}" if self.agent_id and not self.user_id else OWN

    @property
    def space(self) -> "Scope":
        """The user's whole space, or else the agent's. It is empty for a run alone."""
        return Scope(self.user_id) if self.user_id else Scope(agent_id=self.agent_id)

    @property
    def is_whole_space(self) -> bool:
        """A user or an agent at large, to whom other adapters' records and facts belong too."""
        return len(self.ids) == 1 and not self.run_id


def scope_of(*places: Mapping[str, Any]) -> Scope:
    """The ids that arguments and filters name, at the top or in an AND list. They must all agree."""
    ids: dict[str, str] = {}
    for place in places:
        conjuncts = place.get("AND")
        for part in (place, *(conjuncts if isinstance(conjuncts, list | tuple) else ())):
            for name in Scope._fields:
                if isinstance(part, Mapping) and part.get(name) is not None:
                    value = _checked_id(part[name], name)
                    if ids.setdefault(name, value) != value:
                        raise InvalidInput(f"The call gives two different values for {name}.")
    return Scope(**ids)


def only_narrows(name: str, operand: object) -> bool:
    """A condition such as {"in": [...]} names no scope, and is an ordinary filter within the user's."""
    return name != "user_id" and isinstance(operand, Mapping) and operand.keys() != {"eq"}


def without_conditions(filters: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a read's filters that may name its scope."""
    kept = {name: operand for name, operand in filters.items() if not only_narrows(name, operand)}
    if isinstance(conjuncts := filters.get("AND"), list | tuple):
        kept["AND"] = [
            {name: operand for name, operand in part.items() if not only_narrows(name, operand)}
            for part in conjuncts
            if isinstance(part, Mapping)
        ]
    return kept


def required_scope(*places: Mapping[str, Any]) -> Scope:
    if not any(scope := scope_of(*places)):
        raise InvalidInput(NO_SCOPE)
    return scope


def checked_mapping(value: object, argument: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise InvalidInput(f"{argument} must be a dict, not {type(value).__name__}.")
    return value or {}


def _checked_id(value: object, name: str) -> str:
    if isinstance(value, Mapping) and value.keys() == {"eq"}:
        value = value["eq"]
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise InvalidInput(f"{name} must be one id, not {type(value).__name__}.")
    words = str(value).split()
    if len(words) != 1:
        raise InvalidInput(f"{name} cannot be empty or contain whitespace.")
    if words == ["*"]:
        raise InvalidInput(f'{name} cannot be the wildcard "*". Name one.')
    return words[0]
