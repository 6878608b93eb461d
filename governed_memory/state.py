"""`chat.state`: a conversation's own encrypted storage, for checkpoints and chat history."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from inspect import iscoroutinefunction
from typing import Self

from governed_memory.engine.backlog import Backlog
from governed_memory.engine.inputs import Names
from governed_memory.engine.versions import lapse
from governed_memory.engine.work import (
    Caller,
    Core,
    begin_call,
    existing_conversations,
    owned_conversation,
    unit_of_work,
)
from governed_memory.errors import InvalidInput, StorageError
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.names import checked_name, checked_names
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus
from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.state import StateEntries
from governed_memory.ledger.transaction import Transaction
from governed_memory.limits import MAX_STATE_BYTES
from governed_memory.workers import async_twin, background, in_thread


class StateTransaction:
    """Reads and writes that commit together. Keys come in the order first written."""

    def __init__(self, owner: StoredConversation, ledger: Transaction, *, read_only: bool) -> None:
        self._owner, self._read_only = owner, read_only
        self._open: Transaction | None = ledger
        # Entries of earlier formats are numbered by their events alone.
        self._seq = ledger.tenant.next_seq + ledger.tenant.calls
        self._tally = {"read": 0, "written": 0, "deleted": 0}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open = None

    @property
    def _ledger(self) -> Transaction:
        if self._open is None:
            raise StorageError("This state transaction is closed. Use it only inside its `with` block.")
        return self._open

    @property
    def _writable(self) -> Transaction:
        if self._read_only:
            raise InvalidInput("This state transaction is read-only.")
        return self._ledger

    @property
    def _entries(self) -> StateEntries:
        return self._ledger.state

    @property
    def generation(self) -> int:
        """How often this conversation has been cleared."""
        return self._owner.body.generation

    def get(self, key: str, *, namespace: Names = ()) -> bytes | None:
        return self.get_many([key], namespace=namespace).get(key)

    def get_many(self, keys: Iterable[str], *, namespace: Names = ()) -> dict[str, bytes]:
        found = self._entries.get_many(self._owner, _namespace(namespace), _keys(keys))
        self._tally["read"] += len(found)
        return found

    def items(self, *, namespace: Names = ()) -> dict[str, bytes]:
        found = self._entries.items(self._owner, _namespace(namespace))
        self._tally["read"] += len(found)
        return found

    def keys(self, *, namespace: Names = ()) -> list[str]:
        return [key for _, key in self._entries.addresses(self._owner, _namespace(namespace))]

    def namespaces(self) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(namespace for namespace, _ in self._entries.addresses(self._owner, None)))

    def put(self, key: str, value: bytes, *, namespace: Names = ()) -> None:
        self.put_many({key: value}, namespace=namespace)

    def put_many(self, items: Mapping[str, bytes], *, namespace: Names = (), overwrite: bool = True) -> None:
        """Store several values. With `overwrite=False`, a key that is there keeps its value."""
        self.put_across({_namespace(namespace): items}, overwrite=overwrite)

    def put_across(
        self,
        items: Mapping[tuple[str, ...], Mapping[str, bytes]],
        *,
        overwrite: bool = True,
        subject: str | None = None,
    ) -> None:
        """`put_many` for several namespaces, in one statement. Erasing `subject` destroys these entries."""
        entries = [
            ((_namespace(namespace), checked_name(key, "key")), _value(value))
            for namespace, values in items.items()
            for key, value in values.items()
        ]
        person = (
            None if subject is None else self._writable.people.pseudonym(checked_name(subject, "subject"))
        )
        self._writable.state.put(self._owner, entries, self._seq, overwrite=overwrite, person=person)
        self._tally["written"] += len(entries)

    def delete(self, *keys: str, namespace: Names = ()) -> None:
        self._writable.state.delete(self._owner, _namespace(namespace), _keys(keys))
        self._tally["deleted"] += len(keys)

    def keep(self) -> None:
        """Exempt the conversation from `retention.conversation_days`, as for an adapter's own bookkeeping."""
        self._writable.conversations.save(self._owner, replace(self._owner.body, kept=True))


Write = Callable[[StateTransaction], object]


class Batch(ExitStack):
    """From `State.batch`, for `with` or `async with`."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.close)


class State:
    """Bytes by key. It is not indexed, labelled or versioned, and only its own conversation reaches it."""

    def __init__(self, core: Core, caller: Caller) -> None:
        self._core = core
        self._caller = caller

    def transaction(self, *, read_only: bool = False) -> AbstractContextManager[StateTransaction]:
        """Make several reads and writes at once. Make no other call to the memory inside it.

        It holds the tenant's lock, so keep it short. With `read_only` it seldom needs that lock. It is
        audited only if it starts the conversation, joins it to another, or is refused.
        """
        self._flush()
        return self._as_stored(read_only=read_only)

    def batch(self) -> "Batch":
        """For adapters, around a run: let what it gives to `submit` wait 50 ms, to share a transaction.

        All of it is stored before the block ends, and before this process uses the state in any other way.
        If a write fails, the run's later ones are not stored: they raise its error, as the block's end does.
        """
        backlogs = self._core.backlogs.get()
        mine = Backlog(self._run, self._as_stored, background(self._caller.principal.tenant))
        ending = Batch()
        if backlogs.setdefault(self._address, mine) is mine:
            ending.callback(backlogs.pop, self._address)
            ending.callback(mine.close)
        else:
            ending.callback(self._flush)
        return ending

    def submit(self, write: Write, *, may_wait: bool = True) -> None:
        """Call `write` in a transaction: now or, inside this run's `batch`, in a moment."""
        if not self._add(write, may_wait=may_wait):
            with self.transaction() as state:
                write(state)

    async def asubmit(self, write: Write, *, may_wait: bool = True) -> None:
        if not self._add(write, may_wait=may_wait):
            await in_thread(self.submit, write, may_wait=False)

    def _add(self, write: Write, *, may_wait: bool) -> bool:
        if not callable(write) or iscoroutinefunction(write):
            raise InvalidInput("write must be a plain function of the transaction, not an async one.")
        backlog = self._core.backlogs.get().get(self._address) if may_wait else None
        return backlog is not None and backlog.owner == self._run and backlog.add(write)

    @property
    def _address(self) -> tuple[str, str]:
        return self._caller.principal.tenant, self._caller.conversation

    @property
    def _run(self) -> object:
        """Equal for callers whose writes pass the same gates, and share the same labels."""
        return self._caller.principal, self._caller.within, id(self._caller.instances)

    def _flush(self) -> None:
        if backlog := self._core.backlogs.get().get(self._address):
            backlog.flush()
            if backlog.owner == self._run:
                backlog.require_no_failure()

    @contextmanager
    def _as_stored(self, *, read_only: bool = False) -> Iterator[StateTransaction]:
        """A transaction without the writes that are still waiting."""
        caller = self._caller
        with begin_call(self._core, caller, "state") as call:
            if read_only and not caller.within:
                with call.snapshot() as operation:
                    found = existing_conversations(operation, caller).get(caller.conversation)
                    # The day's first use is noted, for retention.
                    if found and found.body.used_on == operation.now.date():
                        with StateTransaction(found, operation.ledger, read_only=True) as state:
                            yield state
                        return
            with unit_of_work(call, caller, needs_event=False) as work:
                with StateTransaction(work.conversation, work.ledger, read_only=read_only) as state:
                    yield state
                if work.starts_or_joins:
                    work.operation.audit(PERMITTED, "state", **state._tally)

    def get(self, key: str, *, namespace: Names = ()) -> bytes | None:
        with self.transaction(read_only=True) as state:
            return state.get(key, namespace=namespace)

    def items(self, *, namespace: Names = ()) -> dict[str, bytes]:
        with self.transaction(read_only=True) as state:
            return state.items(namespace=namespace)

    def put(self, key: str, value: bytes, *, namespace: Names = ()) -> None:
        with self.transaction() as state:
            state.put(key, value, namespace=namespace)

    def delete(self, *keys: str, namespace: Names = ()) -> None:
        with self.transaction() as state:
            state.delete(*keys, namespace=namespace)

    def clear(self) -> None:
        """Drop all of it and destroy its key. The conversation starts again, having seen nothing."""
        self._flush()
        caller = self._caller
        with begin_call(self._core, caller, "clear") as call, call.transaction() as operation:
            ledger = operation.ledger
            # Refuses a run whose conversation was erased. One whose conversation was only cleared may clear.
            existing_conversations(operation, replace(caller, generations=None))
            if conversation := owned_conversation(operation, caller.conversation):
                operation.conversation = conversation.id
                for review in ledger.reviews.of_conversation(conversation.id):
                    if review.body.kind is ReviewKind.ACTION and review.status is ReviewStatus.OPEN:
                        lapse(operation, review)
                ledger.state.clear([conversation.id])
                ledger.conversations.restart(conversation, operation.now)
            operation.audit(PERMITTED)

    aget = async_twin(get)
    aitems = async_twin(items)
    aput = async_twin(put)
    adelete = async_twin(delete)
    aclear = async_twin(clear)


def _namespace(namespace: Names) -> tuple[str, ...]:
    return checked_names(namespace, "namespace")


def _keys(keys: Iterable[str]) -> list[str]:
    return [checked_name(key, "key") for key in keys]


def _value(value: object) -> bytes:
    if not isinstance(value, bytes):
        raise InvalidInput(f"A state value must be bytes, not {type(value).__name__}; serialise it first.")
    if len(value) > MAX_STATE_BYTES:
        raise InvalidInput(f"A state value is over the limit of {MAX_STATE_BYTES:,} bytes; split it.")
    return value
