"""Who is calling, worked out once for every adapter."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from governed_memory.engine.work import Caller, Instance
from governed_memory.errors import IdentityError
from governed_memory.kernel.names import checked_name
from governed_memory.kernel.policy import UNGUARDED
from governed_memory.kernel.principal import Principal

PrincipalSource = Principal | Callable[[Any], Principal | None]

_HOW_TO_PASS_ONE = (
    'Give the adapter principal=, or call inside `with memory.conversation(Principal("jane"), id=...):`, '
    "with the thread's id if the text comes from one. In LangChain and LangGraph, a chain, graph or "
    'retriever also takes config={"configurable": {"principal": Principal("jane")}}; a store that is called '
    "outside one does not see it."
)


@dataclass(frozen=True)
class Run:
    """One top-level run of a framework. Without a thread, it is one conversation."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    _generations: dict[str, int] = field(default_factory=dict, repr=False, compare=False)
    _instances: dict[str, Instance] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class CallSite:
    """What a framework knows about the place a call comes from.

    Attributes:
        run: None for a call that is not part of anything longer.
        config: Handed to a `principal=` that is a function.
        guarded_by: The memories whose guards see the tools here, each with that guard's `principal=`.
            It comes before any other adapter's, so that all of them are in the conversation that it watches.
        outer: The agent that this one is nested in.
    """

    run: Run | None = None
    principal: Principal | None = None
    thread: str | None = None
    config: Any = None
    guarded_by: Mapping[Any, PrincipalSource | None] = field(default_factory=dict)
    outer: "CallSite | None" = None

    def _outwards(self) -> Iterator["CallSite"]:
        site: CallSite | None = self
        while site is not None:
            yield site
            site = site.outer


def checked_principal(principal: object) -> Principal:
    if not isinstance(principal, Principal):
        raise IdentityError(
            f'The caller must be a Principal, such as Principal("jane"), not {type(principal).__name__}.'
        )
    return principal


def identify(
    memory: object,
    current: Caller | None,
    found: Sequence[CallSite],
    source: PrincipalSource | None,
    *,
    user: str | None,
    thread: str | None,
    adapter: str | None,
) -> Caller:
    """Work out the caller: from `with chat:`, else from the frameworks' runs, else from `source`.

    `found` has a site for each framework that is running, since an agent of one may be a tool of another.
    """
    sites = [site for each in found or [CallSite(config={"configurable": {}})] for site in each._outwards()]
    guards = [site.guarded_by[memory] for site in sites if memory in site.guarded_by]
    principal = _principal(current, sites, [*guards[:1], source], user)
    threads = [checked_name(site.thread, "thread_id") for site in sites if site.thread is not None]
    names = [] if thread is None else [checked_name(thread, "thread_id")]
    names += [*(current.names if current else ()), *threads]
    # Also inside `with chat:`, since work that a run hands to another thread finds only the run.
    names += [_conversation_of(site.run, principal) for site in sites if site.run and site.thread is None]
    run = sites[0].run or Run()
    is_lone_call = not names
    names = names or [_conversation_of(run, principal)]
    conversation, *within = dict.fromkeys(names)
    caller = Caller(
        principal,
        conversation,
        within=tuple(within),
        home=threads[-1] if threads else (current.home or current.conversation) if current else None,
        adapter=adapter,
        default_source="agent" if current or guards else UNGUARDED,
        generations=run._generations,
        instances=run._instances,
        outer=(current,) if current else (),
        is_lone_call=is_lone_call,
        is_nested=len({site.run for site in sites if site.run}) > 1,
    )
    # A run that is nested in another knows nothing yet of what that one has used.
    if not (others := {site.run for site in sites if site.run and site.run != run}):
        return caller
    outer_runs = (replace(caller, instances=other._instances, outer=()) for other in others)
    return replace(caller, outer=(*caller.outer, *outer_runs))


def nested_in_the_run(memory: object, caller: Caller, found: Sequence[CallSite]) -> Caller:
    """Nest a new conversation in the guarded run that opens it, so that the two share a label."""
    sites = (site for each in found for site in each._outwards())
    if not any(memory in site.guarded_by or site.thread is not None for site in sites):
        return caller
    who = caller.principal
    nested = identify(memory, None, found, who, user=who.user, thread=caller.conversation, adapter=None)
    if (nested.principal.tenant, nested.principal.purpose) != (who.tenant, who.purpose):
        return caller
    return replace(nested, principal=who, default_source=caller.default_source)


def _principal(
    current: Caller | None, sites: list[CallSite], sources: list[PrincipalSource | None], user: str | None
) -> Principal:
    named = [current.principal] if current else []
    named += [checked_principal(site.principal) for site in sites if site.principal is not None]
    stated = list(named)
    silence: Exception | None = None
    for source, site in product(
        filter(callable, sources), (site for site in sites if site.principal is None)
    ):
        try:
            if (answer := source(site.config)) is not None:
                named.append(checked_principal(answer))
        except (KeyError, IdentityError) as error:
            # This config names nobody, which matters only if nothing else does.
            silence = silence or error
    named = (
        named or [checked_principal(each) for each in sources if each is not None and not callable(each)][:1]
    )
    if not named:
        detail = str(silence) if isinstance(silence, IdentityError) else "Nobody said who is calling."
        raise IdentityError(f"{detail} {_HOW_TO_PASS_ONE}") from silence
    if any(each.user != named[0].user for each in named) or user not in (None, named[0].user):
        raise IdentityError(
            "This call names a user other than the current conversation's. "
            "Make it outside that conversation, or as its user."
        )
    if any(each.tenant != named[0].tenant for each in stated):
        raise IdentityError("This call names a tenant other than the current conversation's.")
    return named[0]


def _conversation_of(run: Run, principal: Principal) -> str:
    """The id of a threadless run's conversation. Each user and purpose in the run has its own."""
    identity = (run.id, principal.tenant, principal.user, principal.purpose)
    return f"run:{uuid.uuid5(uuid.NAMESPACE_OID, repr(identity))}"
