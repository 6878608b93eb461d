"""`GovernedMemory`: one ledger, its index and its policy."""

import math
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Self, Unpack

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from governed_memory.admin import Admin
from governed_memory.conversation import Conversation, entered
from governed_memory.detection.protocol import Scanner
from governed_memory.engine import credentials
from governed_memory.engine.audit_files import Progress, checked_path
from governed_memory.engine.credentials import AdmitOptions
from governed_memory.engine.inputs import checked_count, checked_strings
from governed_memory.engine.maintenance import Reindexing, reindex, rotate_key
from governed_memory.engine.restores import catch_up
from governed_memory.engine.scans import checked_scanners, redact
from governed_memory.engine.work import Caller, Core, names_of_conversations, open_conversation, stored_policy
from governed_memory.errors import IdentityError, InvalidInput
from governed_memory.identity import CallSite, PrincipalSource, checked_principal, identify, nested_in_the_run
from governed_memory.index.embedders import resolve_embedder
from governed_memory.index.hybrid import HybridIndex
from governed_memory.index.vectorizer import Vectorizer
from governed_memory.kernel.credentials import Grant
from governed_memory.kernel.names import checked_name, optional_name
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.backups import LedgerCopy, back_up, move
from governed_memory.ledger.database import POOL_SIZE
from governed_memory.ledger.heads import HEAD_FILE_VARIABLE
from governed_memory.ledger.ledger import Ledger, remember_policy, remembered_policy
from governed_memory.ledger.maintenance import Rotation
from governed_memory.ledger.master_keys import KeyProvider
from governed_memory.ledger.vault import VaultKey
from governed_memory.policies import PolicySource, load_policy
from governed_memory.telemetry import Telemetry

POLICY_VARIABLE = "GOVERNED_MEMORY_POLICY"
_LONGEST_LOCK_WAIT = 86_400


class GovernedMemory:
    """Open or create a memory. One object serves any number of users, threads and tasks.

    Args:
        location: A folder, ":memory:" or a postgresql:// URL.
        policy: A TOML file's path, a dict or a `Policy`, for tenants that have not stored their own. The
            default is `GOVERNED_MEMORY_POLICY`, else the policy that this memory was last given.
        embedder: A sentence-transformers model or its name, a LangChain `Embeddings`, or a function
            from a list of texts to vectors. The default is all-MiniLM-L6-v2 on ONNX Runtime.
        reranker: A cross-encoder or its name, or a function from a query and texts to scores from 0 to 1.
            It reorders the best permitted candidates of every search.
        scanners: They replace the default, `[InjectionEnsemble()]`. The built-in scanner of sensitive data
            runs besides, as the policy sets it.
        chroma: A Chroma server's URL, or a client. The default is a Chroma in this process's memory.
        exact_below: Fewer records than this are scored exactly, which is faster; 0 always uses Chroma.
        key: The master key, 32 or more random characters or bytes; a `VaultKey`; or a function that fetches
            it. The default is `GOVERNED_MEMORY_KEY` or `GOVERNED_MEMORY_VAULT_KEY`, else the folder's file.
        tracer_provider: The default is OpenTelemetry's global one.
        meter_provider: Likewise, for metrics.
        cache_records: How many decrypted records the index keeps in memory, over all spaces.
        clock: Gives the time, for tests of expiry.
        embed_timeout: Seconds to wait for the embedder, for each 32 texts. It then runs in a worker thread.
        lock_timeout: Seconds to wait for a tenant's lock or a connection. The default is 120.
        pool_size: The most connections to PostgreSQL that this object opens in each process.
        head_file: Where each tenant's head is published. A ledger that is behind it does not open. The
            default is `GOVERNED_MEMORY_HEAD_FILE`, else none.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        policy: PolicySource | None = None,
        embedder: object = None,
        reranker: object = None,
        scanners: Sequence[Scanner] | None = None,
        chroma: object = None,
        exact_below: int = 1_000,
        key: str | bytes | KeyProvider | VaultKey | None = None,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        cache_records: int = 120_000,
        clock: Callable[[], datetime] | None = None,
        embed_timeout: float | None = None,
        lock_timeout: float | None = None,
        pool_size: int = POOL_SIZE,
        head_file: str | os.PathLike[str] | None = None,
    ) -> None:
        stated = (os.environ.get(POLICY_VARIABLE) or None) if policy is None else policy
        given = None if stated is None else load_policy(stated)
        scanning = checked_scanners(scanners)
        self._embed_timeout = _checked_seconds(embed_timeout, "embed_timeout", math.inf)
        wait = _checked_seconds(lock_timeout, "lock_timeout", _LONGEST_LOCK_WAIT)
        if type(pool_size) is not int or pool_size < 1:
            raise InvalidInput("pool_size must be a whole number, 1 or more.")
        vectorizer = Vectorizer(resolve_embedder(embedder, self._embed_timeout))
        limits = checked_count(exact_below, "exact_below"), checked_count(cache_records, "cache_records")
        telemetry = Telemetry(tracer_provider, meter_provider)
        index = HybridIndex(chroma, *limits, reranker)
        ledger = Ledger(location, key, wait, pool_size, self._head_file(head_file))
        index.note_chroma_in(ledger)
        telemetry.gauge(ledger, index)
        clock = clock or partial(datetime.now, UTC)
        self._core = Core(ledger, index, vectorizer, given or Policy(), telemetry, clock, scanners=scanning)
        self._embedder = embedder
        self._finders: dict[Callable[[], CallSite | None], None] = {}
        try:
            # Without embedder= the check waits for the first vector, so that auditing needs no model.
            if embedder is not None:
                with ledger.snapshot("") as snapshot:
                    vectorizer.check(snapshot)
            if given is not None:
                self._remember_policy(given)
            elif remembered := remembered_policy(ledger):
                self._core = replace(self._core, policy=stored_policy(remembered))
            self._catch_up()
        except BaseException:
            self.close()
            raise

    @property
    def embedder(self) -> object:
        """What was given as `embedder=`, or to `reindex`."""
        return self._embedder

    @property
    def policy(self) -> Policy:
        """The policy that it was given or remembers. `Admin.policy` gives the one in force for a tenant."""
        return self._core.policy

    def conversation(
        self,
        principal: Principal,
        id: str | None = None,
        *,
        continues: Conversation | str | None = None,
        within: Conversation | str | None = None,
    ) -> Conversation:
        """Open a conversation, or start one. Raises `Denied` if it is another user's or another purpose's.

        Inside a guarded run or a thread, a new one with no `id` shares that run's label, if it has the run's
        user and purpose.

        Args:
            continues: An earlier conversation, or its id, whose label this one inherits.
            within: The calling agent's conversation, or its id. They share a label both ways.
        """
        name = str(uuid.uuid4()) if id is None else checked_name(id, "A conversation's id")
        caller = Caller(checked_principal(principal), name)
        if within is not None and not isinstance(within, Conversation):
            within = self.conversation(principal, checked_name(within, "within"))
        if within is not None:
            outer = within._caller
            caller = replace(caller, within=tuple(outer.names), home=outer.home or within.id, outer=(outer,))
        earlier = (
            continues._caller
            if isinstance(continues, Conversation)
            else optional_name(continues, "continues")
        )
        if id is None and continues is None and within is None:
            # A fresh id is nobody else's, so it needs no transaction until it is used.
            return Conversation(self._core, self._nested_in_the_run(caller))
        with self._core.call("open", principal) as call:
            open_conversation(call, caller, earlier, None if within is None else within._caller)
        return Conversation(self._core, caller)

    def conversations(self, principal: Principal) -> list[str]:
        """The ids of the principal's conversations for their purpose, oldest first."""
        with self._core.call("conversations", checked_principal(principal)) as call:
            return names_of_conversations(call)

    def admin(self, principal: Principal) -> Admin:
        return Admin(self._core, checked_principal(principal))

    def authenticate(self, secret: str) -> Grant:
        """What an API key grants. Raises `IdentityError` if it is unknown, revoked or expired."""
        return credentials.authenticate(self._core, secret)

    def admit(self, grant: Grant, **asked: Unpack[AdmitOptions]) -> Principal:
        """For servers: the caller of a request. Raises `Denied` if it asks for more than the grant allows."""
        return credentials.admit(self._core, grant, asked)

    def current_conversation(
        self,
        principal: PrincipalSource | None = None,
        *,
        site: CallSite | None = None,
        user: str | None = None,
        thread: str | None = None,
        adapter: str | None = None,
    ) -> Conversation:
        """For adapters: the conversation that a call made here and now belongs to.

        Args:
            principal: The adapter's `principal=`, used if neither `with chat:` nor the run names a caller.
            site: Where the call comes from, if the functions given to `add_site_finder` cannot tell.
            user: The user that the call itself names, who must be the caller.
            thread: Open this conversation, nested in whichever is running.
            adapter: The name that audit events and spans give the adapter.

        Raises:
            IdentityError: Nobody is named, or two different users are.
        """
        current = next((chat._caller for chat in reversed(entered.get()) if chat._core is self._core), None)
        caller = identify(
            self, current, self._sites(site), principal, user=user, thread=thread, adapter=adapter
        )
        return Conversation(self._core, caller)

    def running_conversation(
        self,
        principal: PrincipalSource | None = None,
        *,
        site: CallSite | None = None,
        adapter: str | None = None,
    ) -> Conversation | None:
        """Like `current_conversation`, but None where that would start a conversation for one call."""
        chat = self.current_conversation(principal, site=site, adapter=adapter)
        return None if chat._caller.is_lone_call else chat

    def add_site_finder(self, finder: Callable[[], CallSite | None]) -> None:
        """For adapters: teach this memory to find a framework's run, so that other adapters join it too."""
        self._finders[finder] = None

    def add_call_listener(self, listener: Callable[[], None]) -> None:
        """For adapters: run `listener` as each call to this memory begins, in the caller's context."""
        self._core.listeners[listener] = None

    def redact(self, principal: Principal, texts: Iterable[str]) -> list[str]:
        """The texts without the kinds that the principal's tenant redacts. Nothing is stored or audited."""
        with self._core.call("redact", checked_principal(principal)) as call:
            return redact(call, checked_strings(texts, "texts"))

    def warm(self, principal: Principal) -> None:
        """Load the principal's spaces, and wait until Chroma has the large ones. Searches work without it."""
        with self._core.call("warm", checked_principal(principal)) as call:
            with call.snapshot() as operation:
                spaces = self._core.index.spaces(operation.ledger, list(call.spaces.values()))
            self._core.index.load_chroma(spaces)

    def rotate_key(self, new_key: str | bytes | KeyProvider | VaultKey | None = None) -> Rotation:
        """Rewrap every tenant's live keys under a new master key.

        Earlier backups still need the old one, so a folder's own key is kept in the user's data folder.

        Args:
            new_key: Store it safely first. By default a key is made: by Vault if the memory's is from
                there, and otherwise to replace the folder's master.key.
        """
        return rotate_key(self._core, new_key)

    def reindex(self, embedder: object, *, progress: Progress | None = None) -> Reindexing:
        """Embed every tenant's records anew, and use that embedder from then on. Repeat it if interrupted.

        Until it ends, searches and searchable writes raise `EmbedderError` in every process.

        Args:
            embedder: As for `embedder=`; None is the default one. The old one is not needed.
            progress: Called with the records done and the records in all.
        """
        reindexing = reindex(self._core, resolve_embedder(embedder, self._embed_timeout), progress)
        self._embedder = embedder
        return reindexing

    def backup(self, path: str | os.PathLike[str]) -> LedgerCopy:
        """Copy the whole memory, as it is at one moment and without the master key, to a new folder.

        A folder's own key is kept in the user's data folder, at the result's `key_file`.
        """
        return back_up(self._core.ledger, path)

    def move(self, url: str) -> LedgerCopy:
        """Copy a SQLite memory to an empty PostgreSQL database, and verify its chains there.

        This object is then closed, and the folder refuses to open. Raises `Conflict` if it is open elsewhere.
        """
        return move(self._core.ledger, url)

    def close(self) -> None:
        for backlog in list(self._core.backlogs.get().values()):
            backlog.flush()
        self._core.telemetry.close()
        self._core.index.close()
        self._core.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _head_file(self, given: str | os.PathLike[str] | None) -> Path | None:
        file = os.environ.get(HEAD_FILE_VARIABLE) or None if given is None else given
        return None if file is None else checked_path(file)

    def _remember_policy(self, policy: Policy) -> None:
        remember_policy(self._core.ledger, policy.canonical.decode())

    def _catch_up(self) -> None:
        catch_up(self._core)

    def _sites(self, given: CallSite | None = None) -> list[CallSite]:
        return [each for each in (given, *(find() for find in list(self._finders))) if each]

    def _nested_in_the_run(self, caller: Caller) -> Caller:
        try:
            return nested_in_the_run(self, caller, self._sites())
        except IdentityError:
            # The run is someone else's, so there is no label that this one could share.
            return caller


def checked_memory(memory: object) -> GovernedMemory:
    """For adapters: refuse anything but a `GovernedMemory`, such as the stock class's first argument."""
    if not isinstance(memory, GovernedMemory):
        raise InvalidInput(
            f"memory must be a GovernedMemory, not {type(memory).__name__}. "
            'Make one with GovernedMemory("./memory"), which takes an embedding model as embedder=.'
        )
    return memory


def derived_key(memory: GovernedMemory, use: str) -> bytes:
    """32 secret bytes for one use, such as sealing cookies. Rotating the master key does not change them."""
    keyring, use = checked_memory(memory)._core.ledger.keyring, checked_name(use, "use")
    # No tenant has the empty name.
    return bytes.fromhex("".join(keyring.blind("", "derived key", use, half) for half in (0, 1)))


def _checked_seconds(value: object, argument: str, most: float) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= most:
        limit = "" if math.isinf(most) else f", and at most {most:,}"
        raise InvalidInput(f"{argument} must be a number of seconds above 0{limit}.")
    return float(value)
