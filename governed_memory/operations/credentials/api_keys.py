"""Making and revoking API keys, and getting from a credential to a caller."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from typing import Literal, TypedDict

from governed_memory.errors import Denied, IdentityError, InvalidInput, NotFound
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.gates import credentials
from governed_memory.kernel.grants import Grant
from governed_memory.kernel.labels import ANY
from governed_memory.kernel.names import checked_names, optional_name
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.api_keys import ACTIVE, KeyBody, StoredKey
from governed_memory.ledger.sql import new_id
from governed_memory.limits import MAX_NAME_CHARS
from governed_memory.operations.arguments import checked_flag, checked_span, checked_time
from governed_memory.operations.core import Core, Operation, judge

_PREFIX = "gm_"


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
    """`secret` is there only in what `create_key` returns."""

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
            stored = ledger.api_keys.find(secret)
        if stored and (key := _presented(stored, core.now(stored.body.grant.tenant))).status == ACTIVE:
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
