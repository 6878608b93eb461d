"""API keys and tokens: making and revoking them, turning one into a caller, and slowing failed sign-ins."""

import hashlib
import math
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from typing import Literal, TypedDict

from cachetools import TTLCache

from governed_memory.engine.inputs import checked_count, checked_flag, checked_span, checked_time
from governed_memory.engine.work import Core, Operation, judge
from governed_memory.errors import Denied, IdentityError, InvalidInput, NotFound, Throttled
from governed_memory.kernel import credentials
from governed_memory.kernel.credentials import Grant
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.labels import ANY
from governed_memory.kernel.names import checked_name, checked_names, optional_name
from governed_memory.kernel.policy import UNGUARDED
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.api_keys import ACTIVE, KeyBody, StoredKey
from governed_memory.ledger.forks import PerProcess
from governed_memory.ledger.sql import new_id
from governed_memory.limits import MAX_NAME_CHARS

_PREFIX = "gm_"
_REMEMBERED = 20_000


class KeyOptions(TypedDict, total=False):
    """What a new key grants; each is as in `Grant`."""

    users: Sequence[str]
    any_user: bool
    roles: Sequence[str]
    teams: Sequence[str]
    agent: str | None
    purposes: Sequence[str]
    sources: Sequence[str]
    default_source: str
    independent: bool
    include_untrusted: bool


class AdmitOptions(TypedDict, total=False):
    """What a request asks for; docs/writing-an-adapter.md describes each."""

    user: str | None
    purpose: str | None
    sources: Sequence[str] | None
    purposes: Sequence[str] | None
    independent: bool
    include_untrusted: bool
    administering: bool


@dataclass(frozen=True, kw_only=True)
class ApiKey:
    """An API key and what it grants. Only the result of `create_key` has its `secret`."""

    id: str
    name: str | None
    status: Literal["active", "expired", "revoked"]
    grant: Grant
    created_at: datetime
    expires: datetime | None
    secret: str | None = field(default=None, repr=False, compare=False)


def create(
    operation: Operation, name: str | None, expires: date | str | timedelta | None, options: KeyOptions
) -> ApiKey:
    _require_known(options, KeyOptions, "A key")
    grant = Grant(id=new_id("key"), tenant=operation.principal.tenant, **options)
    if ANY in grant.users or (grant.users and grant.any_user):
        raise InvalidInput('Give a key either the names of its users or any_user, and no "*".')
    if not (grant.users or grant.any_user or grant.roles):
        raise InvalidInput("The key could do nothing. Give it users, any_user or a role.")
    if isinstance(expires, timedelta):
        expires = operation.now + checked_span(expires, "expires")
    deadline = None if expires is None else checked_time(expires, "expires")
    if deadline and deadline <= operation.now:
        raise InvalidInput("expires is in the past. Give a later time, or leave it out.")
    pseudonymous = replace(grant, users=[operation.ledger.people.pseudonym(user) for user in grant.users])
    secret = f"{_PREFIX}{grant.id}_{secrets.token_hex(32)}"
    body = KeyBody(pseudonymous, optional_name(name, "name"), operation.now, deadline)
    operation.ledger.api_keys.add(secret, body)
    granted = {option: getattr(pseudonymous, option) for option in KeyOptions.__annotations__}
    operation.audit(
        PERMITTED,
        credential=grant.id,
        grant={option: value for option, value in granted.items() if value},
        expires=deadline and deadline.isoformat(),
    )
    return replace(_presented(_stored(operation, grant.id), operation.now), secret=secret)


def listing(operation: Operation) -> list[ApiKey]:
    operation.audit(PERMITTED)
    keys = [_presented(stored, operation.now) for stored in operation.ledger.api_keys.all()]
    return sorted(keys, key=lambda key: (key.created_at, key.id))


def revoke(operation: Operation, id: str) -> ApiKey:
    operation.ledger.api_keys.revoke(_stored(operation, id))
    operation.audit(PERMITTED, credential=id)
    return _presented(_stored(operation, id), operation.now)


def authenticate(core: Core, secret: object) -> Grant:
    if isinstance(secret, str) and key_id_in(secret):
        with core.ledger.snapshot("") as ledger:
            tenant = ledger.api_keys.tenant_of(secret)
        if tenant is not None:
            with core.ledger.snapshot(tenant) as ledger:
                now, stored = core.time_in(ledger), ledger.api_keys.find(secret)
            if stored and (key := _presented(stored, now)).status == ACTIVE:
                return key.grant
    raise IdentityError(
        "The API key is unknown, revoked or expired. `governed-memory keys create` makes one."
    )


def key_id_in(secret: str) -> str | None:
    """The id of the key that this claims to be the secret of."""
    is_shaped_so = secret.startswith(_PREFIX) and len(secret) <= MAX_NAME_CHARS
    return secret.removeprefix(_PREFIX).rpartition("_")[0] if is_shaped_so else None


def admit(core: Core, grant: Grant, options: AdmitOptions) -> Principal:
    if not isinstance(grant, Grant):
        raise IdentityError(f"admit needs a Grant, as from authenticate, not {type(grant).__name__}.")
    _require_known(options, AdmitOptions, "admit")
    asked = credentials.Asked(
        optional_name(options.get("user"), "user"),
        optional_name(options.get("purpose"), "purpose"),
        checked_names(options.get("sources"), "sources"),
        checked_names(options.get("purposes"), "purposes"),
        checked_flag(options.get("independent", False), "independent"),
        checked_flag(options.get("include_untrusted", False), "include_untrusted"),
        checked_flag(options.get("administering", False), "administering"),
    )
    try:
        outcome = judge(credentials.admit, grant, asked)
        if isinstance(outcome, Principal):
            return outcome
        raise Denied(outcome)
    except Denied:
        # Audited as the credential's holder: the name that was asked for is not theirs, and is not stored.
        holder = Principal(
            grant.default_user or grant.id, tenant=grant.tenant, agent=grant.agent, credential=grant.id
        )
        with core.call("admit", holder):
            raise


def _require_known(options: KeyOptions | AdmitOptions, known: type, what: str) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise InvalidInput(f"{what} has no option {min(unknown)!r}.")


def _stored(operation: Operation, id: str) -> StoredKey:
    if (stored := operation.ledger.api_keys.get(id)) is None:
        raise NotFound("This tenant has no API key with that id. Check the id and the tenant.")
    return stored


def _presented(stored: StoredKey, now: datetime) -> ApiKey:
    body = stored.body
    # A key for two never becomes a key for one, whose requests need name nobody, by an erasure.
    sole_user = stored.users[0] if stored.users and len(body.grant.users) == 1 else None
    has_expired = body.expires is not None and body.expires.timestamp() <= now.timestamp()
    return ApiKey(
        id=body.grant.id,
        name=body.name,
        status="revoked" if stored.status != ACTIVE else "expired" if has_expired else "active",
        grant=replace(body.grant, users=stored.users, default_user=sole_user),
        created_at=body.created_at,
        expires=body.expires,
    )


@dataclass(frozen=True, kw_only=True)
class ClaimMapping:
    """How the claims of a verified token become a `Grant` for its one user.

    Give `tenant` or `tenant_claim`. A claim's name may be a path, such as "realm_access.roles". The
    attributes after `teams_claim` are those of every grant.
    """

    tenant: str | None = None
    tenant_claim: str | None = None
    user_claim: str = "sub"
    roles_claim: str | None = None
    teams_claim: str | None = None
    agent: str | None = None
    purposes: Sequence[str] = ()
    sources: Sequence[str] = ()
    default_source: str = UNGUARDED

    def __post_init__(self) -> None:
        if (self.tenant is None) == (self.tenant_claim is None):
            raise InvalidInput("Give either tenant or tenant_claim, not both and not neither.")
        checked_name(self.user_claim, "user_claim")
        for name in ("tenant", "tenant_claim", "roles_claim", "teams_claim", "agent"):
            optional_name(getattr(self, name), name)
        for name in ("purposes", "sources"):
            object.__setattr__(self, name, checked_names(getattr(self, name), name))
        checked_name(self.default_source, "default_source")

    def grant(self, claims: Mapping[str, object]) -> Grant:
        """The grant for a token's claims. It verifies no signature.

        Raises `IdentityError` if a claim is missing or has the wrong shape.
        """
        try:
            user = checked_name(_claim(claims, self.user_claim), f"The claim {self.user_claim}")
            tenant = self.tenant or _claim(claims, self.tenant_claim)
            return Grant(
                id="oidc",
                tenant=checked_name(tenant, f"The claim {self.tenant_claim}"),
                users=[user],
                default_user=user,
                roles=_names(claims, self.roles_claim),
                teams=_names(claims, self.teams_claim),
                agent=self.agent,
                purposes=self.purposes,
                sources=self.sources,
                default_source=self.default_source,
            )
        except InvalidInput as error:
            raise IdentityError(f"The token does not say who is calling. {error}") from None


def _claim(claims: Mapping[str, object], name: str | None) -> object:
    # Some issuers name claims by URLs, which have dots too.
    if name is None or name in claims:
        return name and claims[name]
    found: object = claims
    for step in name.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    return found


def _names(claims: Mapping[str, object], name: str | None) -> tuple[str, ...]:
    found = _claim(claims, name)
    # OAuth separates scopes by spaces. In any other claim, a space is part of a name: "Domain Users".
    if name in ("scope", "scp") and isinstance(found, str):
        found = found.split()
    # An object's keys would pass for names, even in {"admin": false}.
    return checked_names([found] if isinstance(found, Mapping) else found, f"The claim {name}")


@dataclass
class _Window:
    ends: float
    failures: int = 0


class SignInThrottle:
    """Allows each client so many failures in so many seconds. One object serves any number of threads.

    Past that, a client's failures are `Throttled`, and a key that it has guessed at so often is not even
    checked. Other credentials still work, since many clients may be behind one address.
    """

    def __init__(
        self, failures: int = 10, seconds: int = 60, *, timer: Callable[[], float] = time.monotonic
    ) -> None:
        self._most, self._seconds = checked_count(failures, "failures"), checked_count(seconds, "seconds")
        self._timer = timer
        self._windows = TTLCache[bytes, _Window](_REMEMBERED, seconds, timer)
        self._lock = PerProcess(threading.Lock)

    def attempt(self, client: str, secret: str, check: Callable[[str], Grant]) -> Grant:
        """Run `check(secret)`, such as `memory.authenticate`, and count a failure against that client."""
        target = _digest(client, key_id_in(secret) or secret)
        with self._lock.get():
            guesses = self._windows.get(target)
        if guesses and guesses.failures >= self._most:
            raise self._throttled(guesses)
        try:
            return check(secret)
        except Throttled:
            raise  # The secret was not checked, so this is no failure.
        except IdentityError:
            self._count(target)
            if (window := self._count(_digest(client))).failures > self._most:
                raise self._throttled(window) from None
            raise

    def _count(self, name: bytes) -> _Window:
        with self._lock.get():
            window = self._windows.setdefault(name, _Window(self._timer() + self._seconds))
            window.failures += 1
            return window

    def _throttled(self, window: _Window) -> Throttled:
        return Throttled(max(1, math.ceil(window.ends - self._timer())))


def _digest(*parts: str) -> bytes:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).digest()
