"""Telling a tenant's receiver of its reviews, by Standard Webhooks. No message holds a user's text."""

import hmac
import json
import secrets
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from governed_memory.engine.work import Core, Operation
from governed_memory.errors import GovernedMemoryError, InvalidInput, TamperedError
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.reviews import ReviewStatus
from governed_memory.ledger.outbox import Endpoint, Message
from governed_memory.ledger.reviews import StoredReview
from governed_memory.notices import logger

# It is imported where it is used, since it would slow every program's start.
if TYPE_CHECKING:
    import httpx

LOCAL_CONSOLE = "http://127.0.0.1:8000/console"
_SECRET_PREFIX = "whsec_"
_TIMEOUT_SECONDS = 15
# For this long no other process sends a message that one has taken. After a crash, it is the wait.
_CLAIM_SECONDS = 30
_RETRY_SECONDS = (5, 15, 60, 300, 900, 3_600)
# A tenant's backlog then gives way, so that other tenants' new messages are found.
_TURN_SECONDS = 5
_TENANTS_AT_ONCE = 8
_MOST_URL = 2_000


@dataclass(frozen=True)
class Webhook:
    """Where a tenant's reviews are announced.

    Attributes:
        console: The address of the console, for the link in each message.
        waiting: How many messages the receiver has yet to take.
        secret: What the receiver verifies them with. Only the result of `set_webhook` has it.
    """

    url: str = field(repr=False)
    console: str
    waiting: int
    secret: str | None = field(default=None, repr=False)


def set_webhook(operation: Operation, url: object, console: object) -> Webhook:
    import httpx

    secret = _SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()
    endpoint = Endpoint(_checked_url(url, "url"), _checked_url(console, "console").rstrip("/"), secret)
    operation.ledger.outbox.set_endpoint(endpoint)
    # Not the URL, which is often a secret itself.
    operation.audit(PERMITTED, host=httpx.URL(endpoint.url).host)
    return Webhook(endpoint.url, endpoint.console, operation.ledger.outbox.count(), secret)


def webhook(operation: Operation) -> Webhook | None:
    endpoint = operation.ledger.outbox.endpoint()
    return Webhook(endpoint.url, endpoint.console, operation.ledger.outbox.count()) if endpoint else None


def remove_webhook(operation: Operation) -> None:
    operation.ledger.outbox.remove_endpoint()
    operation.audit(PERMITTED)


def _checked_url(given: object, argument: str) -> str:
    import httpx

    text = given.strip() if isinstance(given, str) and len(given) <= _MOST_URL else ""
    try:
        url = httpx.URL(text)
        is_usable = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 2**16
    except (httpx.InvalidURL, UnicodeError):
        is_usable = False
    if not is_usable or len(text.split()) > 1:
        raise InvalidInput(
            f"{argument} must be an http:// or https:// URL of up to {_MOST_URL:,} characters."
        )
    return text


def announce(operation: Operation, review: StoredReview) -> None:
    """Put a message of the review's new status in the outbox."""
    change = "opened" if review.status is ReviewStatus.OPEN else review.status.value
    about = {
        "review": review.id,
        "tenant": operation.principal.tenant,
        "kind": review.body.kind.value,
        "causes": [rule.value for rule in review.body.causes],
    }
    body = {"type": f"review.{change}", "timestamp": operation.now.isoformat(), "data": about}
    operation.ledger.outbox.add(operation.ledger.tenant.next_seq, body)


def deliver_due(core: Core) -> None:
    """Give each tenant that has a message due one turn."""
    with core.ledger.snapshot("") as ledger:
        tenants = ledger.outbox.tenants_with_any_due(_now(core))
    if tenants:
        import httpx

        # It follows no redirect, so a message goes only where the administrator said.
        with httpx.Client(timeout=_TIMEOUT_SECONDS) as http, ThreadPoolExecutor(_TENANTS_AT_ONCE) as pool:
            list(pool.map(partial(_take_turn, core, http), tenants))


def _take_turn(core: Core, http: "httpx.Client", tenant: str) -> None:
    end = time.monotonic() + _TURN_SECONDS
    try:
        while _deliver_next(core, http, tenant) and time.monotonic() < end:
            pass
    except GovernedMemoryError as error:
        logger.error("The outbox of the tenant %r cannot be used. %s", tenant, error)


def _deliver_next(core: Core, http: "httpx.Client", tenant: str) -> bool:
    """Send one message, outside the tenant's lock, and return whether the receiver took it."""
    with core.ledger.transaction(tenant) as ledger:
        if (message := ledger.outbox.next_due(_now(core))) is None:
            return False
        ledger.outbox.postpone(message, _now(core) + _CLAIM_SECONDS)
    problem = _send(core, http, tenant, message)
    with core.ledger.transaction(tenant) as ledger:
        if problem is None:
            ledger.outbox.remove(message)
            return True
        wait = _RETRY_SECONDS[min(message.attempts, len(_RETRY_SECONDS) - 1)]
        ledger.outbox.postpone(message, _now(core) + wait)
    logger.warning("The webhook of the tenant %r failed, and is due again in %d s. %s", tenant, wait, problem)
    return False


def _send(core: Core, http: "httpx.Client", tenant: str, message: Message) -> str | None:
    """Return what went wrong, if anything."""
    import httpx

    try:
        with core.ledger.snapshot(tenant) as ledger:
            endpoint, body = ledger.outbox.endpoint(), ledger.outbox.body_of(message)
        if endpoint is None:
            return "The webhook was removed."
        body["data"]["url"] = f"{endpoint.console}/reviews/{body['data']['review']}"
        content = json.dumps(body)
        headers = _headers(endpoint.secret, message.id, _now(core), content)
        # As a stream, so that the answer's body is never read.
        with http.stream("POST", endpoint.url, content=content, headers=headers) as answer:
            return None if answer.is_success else f"The receiver answered {answer.status_code}."
    except TamperedError as error:
        return str(error)
    except (httpx.HTTPError, UnicodeError) as error:
        # Its message may quote the URL. A host name that DNS cannot encode raises the second.
        return f"The receiver was not reached ({type(error).__name__})."


def _headers(secret: str, id: str, now: int, content: str) -> dict[str, str]:
    key = b64decode(secret.removeprefix(_SECRET_PREFIX))
    signature = hmac.digest(key, f"{id}.{now}.{content}".encode(), "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def _now(core: Core) -> int:
    return int(core.clock().timestamp())
