"""The audit chain: each event names the SHA-256 of the one before, and its own hash is signed."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import rfc8785
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

EVENT_FORMAT = 1
# Longer than the 32-byte hash that an event's signature covers, so neither can pass for the other.
_STATEMENT_PREFIX = b"governed-memory signed statement\n"
_REWRITTEN = "It is not the event that the kept head names: the chain was rewritten from here or earlier."
_ENCODER = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":"))


class Head(NamedTuple):
    """A place in a chain. The default is the place before the first event."""

    seq: int = 0
    hash: str = "0" * 64


class Link(NamedTuple):
    """An event as stored: RFC 8785 JSON, and the Ed25519 signature of its SHA-256."""

    seq: int
    body: bytes
    signature: bytes

    @property
    def head(self) -> Head:
        return Head(self.seq, hashlib.sha256(self.body).hexdigest())


UNREADABLE = Link(0, b"", b"")


class Anchor(NamedTuple):
    """A signed statement that a chain may be checked from `head` on, without the events before it."""

    head: Head
    signature: bytes


@dataclass(frozen=True)
class Verification:
    """True only when the chain is whole. `events` counts those that passed.

    Attributes:
        trimmed: How many events came before the anchor that the check began at.
        rows: In a live memory, where rows were changed behind the kernel's back, as "table column=value".
        records: The ids of the records among those.
    """

    ok: bool
    events: int
    first_bad: int | None = None
    problem: str | None = None
    tenant: str | None = field(default=None, compare=False)
    trimmed: int = field(default=0, compare=False)
    records: tuple[str, ...] = ()
    rows: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.ok


def extend(key: Ed25519PrivateKey, tenant: str, head: Head, event: Mapping[str, Any]) -> Link:
    seq = head.seq + 1
    body = _canonical({**event, "format": EVENT_FORMAT, "tenant": tenant, "seq": seq, "prev": head.hash})
    return Link(seq, body, key.sign(hashlib.sha256(body).digest()))


def sign_statement(key: Ed25519PrivateKey, kind: str, fields: Mapping[str, Any]) -> str:
    """The signature, in hex, of the document `{"kind": kind, **fields}`."""
    return key.sign(_statement(kind, fields)).hex()


def statement_is_signed(
    public_key: Ed25519PublicKey, kind: str, fields: Mapping[str, Any], signature: str
) -> bool:
    try:
        return _is_signed(public_key, bytes.fromhex(signature), _statement(kind, fields))
    except (ValueError, RecursionError):
        # Not hex, or fields that could never have been signed.
        return False


def sign_anchor(key: Ed25519PrivateKey, tenant: str, head: Head) -> Anchor:
    return Anchor(head, key.sign(_statement("anchor", {"tenant": tenant, **head._asdict()})))


def anchor_is_signed(key: Ed25519PublicKey, tenant: str, anchor: Anchor) -> bool:
    return statement_is_signed(
        key, "anchor", {"tenant": tenant, **anchor.head._asdict()}, anchor.signature.hex()
    )


def verify(
    key: Ed25519PublicKey,
    tenant: str,
    links: Iterable[Link],
    end: Head,
    anchor: Anchor | None = None,
    kept: Head | None = None,
) -> Verification:
    """Check, in constant memory, that `links` lead from the start or `anchor`, through `kept`, to `end`."""
    if anchor and not anchor_is_signed(key, tenant, anchor):
        return Verification(False, 0, anchor.head.seq, "The anchor's signature does not match.", tenant)
    start = head = anchor.head if anchor else Head()
    kept = kept or Head()

    def broken(problem: str, seq: int) -> Verification:
        return Verification(False, max(seq - start.seq - 1, 0), seq, problem, tenant, start.seq)

    if 0 < kept.seq < start.seq:
        return broken("The kept head names it, but it was trimmed, so the two cannot be compared.", kept.seq)
    if start.seq == kept.seq and start != kept:
        return broken(_REWRITTEN, kept.seq)
    for link in links:
        if problem := fault(key, tenant, head, link):
            return broken(problem, head.seq + 1)
        head = link.head
        if head.seq == kept.seq and head != kept:
            return broken(_REWRITTEN, kept.seq)
    if head.seq < end.seq:
        return broken("It is missing: the chain ends before its recorded head.", head.seq + 1)
    if head.seq > end.seq:
        return broken("It lies beyond the recorded head.", end.seq + 1)
    if head != end:
        return broken("It is not the event that the recorded head names.", end.seq)
    if head.seq < kept.seq:
        return broken("It is missing: the chain ends before the kept head.", head.seq + 1)
    return Verification(True, head.seq - start.seq, tenant=tenant, trimmed=start.seq)


def fault(key: Ed25519PublicKey, tenant: str, head: Head, link: Link) -> str | None:
    """Why `link` is not the event after `head`."""
    if link == UNREADABLE:
        return "It is unreadable."
    if link.seq != head.seq + 1:
        return "It is missing."
    if not _is_signed(key, link.signature, hashlib.sha256(link.body).digest()):
        return "It was edited: its signature does not match."
    event = json.loads(link.body)
    if (event["tenant"], event["seq"], event["prev"]) != (tenant, link.seq, head.hash):
        return "Another event stands in its place."
    return None


def is_authentic(key: Ed25519PublicKey, tenant: str, link: Link) -> bool:
    """Whether this event was signed for this place. Only `verify` shows that none is missing."""
    if not _is_signed(key, link.signature, hashlib.sha256(link.body).digest()):
        return False
    event = json.loads(link.body)
    return bool((event["tenant"], event["seq"]) == (tenant, link.seq))


def _statement(kind: str, fields: Mapping[str, Any]) -> bytes:
    if "kind" in fields or "signature" in fields:
        raise ValueError('A statement has no field of its own called "kind" or "signature".')
    return _STATEMENT_PREFIX + rfc8785.dumps({**fields, "kind": kind})


def _canonical(value: Mapping[str, Any]) -> bytes:
    """With ASCII keys and no floats, as in every event, this is RFC 8785, and far quicker."""
    return _ENCODER.encode(value).encode()


def _is_signed(key: Ed25519PublicKey, signature: bytes, message: bytes) -> bool:
    try:
        key.verify(signature, message)
    except InvalidSignature:
        return False
    return True
