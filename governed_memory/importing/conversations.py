"""Importing a conversation's state, whole or not at all."""

from governed_memory.errors import Conflict
from governed_memory.importing.items import IncomingConversation
from governed_memory.importing.job import CHANGED_IN_BOTH, DELETED, TAKEN, Job
from governed_memory.importing.receipts import Receipt, digest
from governed_memory.kernel.names import checked_name


def import_conversation(job: Job, item: IncomingConversation) -> bool:
    """False if it was there already."""
    principal = job.principal(item.user)
    address = digest("conversation", principal.user, checked_name(item.id, "Its id"))
    if job.dry_run:
        return True
    receipt = job.receipts.find([address]).get(address)
    fingerprint = digest(item.fingerprint, job.source, principal.purpose)
    is_known = receipt is not None and receipt.covers(fingerprint)
    if is_known and not job.restore:
        return False
    chat = job.memory.conversation(principal, id=item.id)
    with chat.state.transaction() as state:
        present, generation = item.read_outline(state), state.generation
    if present is None:
        if receipt and not job.restore:
            raise Conflict(DELETED)
    elif is_known:
        return False
    elif present not in (item.outline, receipt and receipt.left):
        raise Conflict(CHANGED_IN_BOTH if receipt else TAKEN)
    # Nobody watched what it read, so it takes the source's label, and before it holds anything.
    chat.observe(job.source)
    with chat.state.transaction() as state:
        if (item.read_outline(state), state.generation) != (present, generation):
            raise Conflict(CHANGED_IN_BOTH)
        item.store(state)
        left = item.read_outline(state) or ""
    job.receipts.file({principal.user: {address: Receipt(fingerprint, "", left)}})
    return receipt is not None or present is None
