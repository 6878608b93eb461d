"""Who is calling, worked out once for every adapter."""

import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from governed_memory.errors import IdentityError
from governed_memory.kernel.names import checked_name
from governed_memory.kernel.policy import UNGUARDED
from governed_memory.kernel.principal import Principal
from governed_memory.operations.visit import Caller

PrincipalSource = Principal | Callable[[Any], Principal | None]

_HOW_TO_PASS_ONE = (
    'Pass config={"configurable": {"principal": Principal("jane")}}, call inside '
    '`with memory.conversation(Principal("jane")):`, or give the adapter principal=.'
)


@dataclass(frozen=True)
class Run:
    """One top-level run of a framework. Without a thread, it is one conversation."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    _generations: dict[str, int] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class CallSite:
    """What a framework knows about the place a call comes from.

    Attributes:
        config: Handed to a `principal=` that is a function.
        guarded_by: The memories whose guards see the tools here, so that their labels can be relied on.
        outer: The agent that this one is nested in.
    """

    run: Run = field(default_factory=Run)
    principal: Principal | None = None
    thread: str | None = None
    config: Any = None
    guarded_by: Collection[object] = ()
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
    site: CallSite | None,
    source: PrincipalSource | None,
    *,
    thread: str | None,
    adapter: str | None,
) -> Caller:
    """The current conversation, else the framework's run, else the adapter's own principal."""
    sites = list((site or CallSite(config={"configurable": {}}))._outwards())
    principal = _principal(current, sites, source)
    threads = [checked_name(each.thread, "thread_id") for each in sites if each.thread is not None]
    entered = current.names if current else []
    unthreaded = any(each.thread is None for each in sites) and not current and (site or not thread)
    # Each user and purpose in a run has a conversation of its own, as when one step serves many people.
    run = [f"run:{uuid.uuid5(uuid.NAMESPACE_OID, repr((sites[0].run.id, *_identity(principal))))}"]
    named = [] if thread is None else [checked_name(thread, "thread_id")]
    names = list(dict.fromkeys([*named, *entered, *threads, *(run if unthreaded else [])]))
    return Caller(
        principal,
        names[0],
        within=tuple(names[1:]),
        home=threads[-1] if threads else current.home or current.conversation if current else None,
        adapter=adapter,
        default_source="agent" if current or any(memory in each.guarded_by for each in sites) else UNGUARDED,
        generations=sites[0].run._generations,
    )


def _principal(current: Caller | None, sites: list[CallSite], source: PrincipalSource | None) -> Principal:
    named = [current.principal] if current else []
    silence: Exception | None = None
    for site in sites:
        try:
            answer = site.principal or (source(site.config) if callable(source) else None)
        except (KeyError, IdentityError) as error:
            # This config names nobody, which matters only if nothing else does.
            answer, silence = None, silence or error
        if answer is not None:
            named.append(checked_principal(answer))
    if len({_identity(each)[:2] for each in named}) > 1:
        raise IdentityError(
            "This call names a user other than the current conversation's. "
            "Make it outside that conversation, or as its user."
        )
    if named:
        return named[0]
    if source is not None and not callable(source):
        return checked_principal(source)
    detail = str(silence) if isinstance(silence, IdentityError) else "Nobody said who is calling."
    raise IdentityError(f"{detail} {_HOW_TO_PASS_ONE}") from silence


def _identity(principal: Principal) -> tuple[str, str, str | None]:
    return principal.tenant, principal.user, principal.purpose
