"""Which versions a key names, once the policy's slots have had their say."""

from governed_memory.kernel.gates.contests import Contest
from governed_memory.kernel.labels import Status
from governed_memory.operations.core import Operation
from governed_memory.operations.versions import Slot


def slot_id(operation: Operation, space: str, namespace: tuple[str, ...], key: str) -> str:
    """A slot's versions go under its declared name, unless they began under an alias before that."""
    records = operation.ledger.records
    found = operation.policy.slot(key)
    if found is None:
        return records.slot(space, namespace, "key", key)
    name, section = found
    ids = {each: records.slot(space, namespace, "key", each) for each in (key, name, *section.aliases)}
    records.load_tips(ids.values())
    used = [id for id in ids.values() if records.tips(id)]
    return next((id for id in used if Slot(operation, id).current), used[0] if used else ids[name])


def contest(
    operation: Operation, slot: Slot, source: str, value: tuple[str, object] | None = None
) -> Contest | None:
    """`value` is a write's text and metadata. None if there is nothing to contest, or no rule that could."""
    policy = operation.policy
    if not (policy.slots or policy.conflicts.resolve != "newest") or (last := slot.anchor) is None:
        return None
    status = last.state.standing.status
    return Contest(
        source,
        last.content.key,
        Status.EXPIRED if status is Status.ACTIVE and slot.target is None else status,
        last.state.standing.inherited,
        last.content.source,
        same_author=last.content.author == operation.actor,
        same_value=last.content.value == value,
    )
