"""Records with a list of readers. They lie in one space of the tenant, and each says who may read it.

Lists change, so a key cannot be scoped by one. It names the record that the caller may change or read, and
groups that know nothing of each other can each use it.
"""

import json
import secrets
from collections.abc import Iterator

from governed_memory.engine.work import Operation, judge, require
from governed_memory.kernel.access import is_reader, may_take_over, may_use_space
from governed_memory.kernel.labels import Status
from governed_memory.kernel.names import LISTED, PERSON, USER, is_list, joined, members
from governed_memory.ledger.records import StoredRecord, Viewer

KEY_TAG = "listed key"


def stored_audience(operation: Operation, audience: str) -> str:
    """With pseudonyms for the users in a list, so that it names nobody on the chain or after an erasure."""
    if not is_list(audience):
        return audience
    own, pseudonym = operation.principal.user, operation.ledger.people.pseudonym
    named = {each: each.removeprefix(USER) for each in members(audience) if each.startswith(USER)}
    named |= {"user": own} if "user" in members(audience) else {}
    return joined(PERSON + pseudonym(named[each]) if each in named else each for each in members(audience))


def shown_audience(operation: Operation, audience: str) -> str | tuple[str, ...]:
    """As a caller would give it. Users who have been erased are left out."""
    if not is_list(audience):
        return audience
    name = operation.ledger.people.name
    people = (name(each.removeprefix(PERSON)) for each in members(audience) if each.startswith(PERSON))
    spaces = (each for each in members(audience) if not each.startswith(PERSON))
    return tuple(sorted([*spaces, *(USER + each for each in people if each)]))


def key_tag(operation: Operation, namespace: tuple[str, ...], key: str) -> str:
    declared = operation.policy.slot(key)
    return json.dumps([namespace, declared[0] if declared else key])


def latest_under(operation: Operation, namespace: tuple[str, ...], key: str) -> Iterator[StoredRecord]:
    """The latest version of each listed record with this key, whoever may read it, the newest first."""
    records = operation.ledger.records
    records.flush()
    if not records.has_changed(operation.call.spaces[LISTED], 0):
        return iter(())  # Most tenants have none, and this spares them a query for each key.
    tagged = records.get_many(records.tagged(KEY_TAG, key_tag(operation, namespace, key)))
    slots: dict[str, StoredRecord] = {}
    for tip in sorted((each for each in tagged if each.tip), key=lambda each: each.position, reverse=True):
        # A held version stands for its key only until another has taken effect.
        if tip.slot not in slots or slots[tip.slot].state.standing.status is Status.HELD:
            slots[tip.slot] = tip
    return iter(slots.values())


def to_change(
    operation: Operation, viewer: Viewer, namespace: tuple[str, ...], key: str, audience: str
) -> StoredRecord | None:
    """The record that a write or a delete under this key is about. Of several, the one with the nearest list.

    Raises Denied if the caller reads such a record, but may not write to all of its list.
    """
    principal, found = operation.principal, list(latest_under(operation, namespace, key))
    changeable = [each for each in found if may_change(operation, viewer, each)]
    if not changeable:
        for each in found:
            listed = each.content.audience
            if each.state.standing.status is Status.ACTIVE and is_reader(principal, viewer.person, listed):
                require(may_use_space, principal, listed, writing=True, person=viewer.person)
    wanted = members(audience)
    return min(changeable, key=lambda each: len(members(each.content.audience) ^ wanted), default=None)


def may_change(operation: Operation, viewer: Viewer, record: StoredRecord) -> bool:
    content = record.content
    return judge(
        may_take_over, operation.principal, viewer.person, content.audience, published=content.published
    )


def new_slot() -> str:
    """Random, since a record may leave the list that it began with, and another may then begin with it."""
    return secrets.token_hex(16)
