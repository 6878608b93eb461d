"""`Admin`, over HTTP."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from fastapi_governed_memory.client.channel import Channel, escaped, like
from fastapi_governed_memory.wire import MOST_EVENTS
from governed_memory import Admin, Policy, Record, Review, load_policy
from governed_memory.types import ErasurePlan, Event, Explanation, Lineage, Receipt, Verification


class RemoteAdmin:
    """Get one from `Client.admin`. Each method is that of `Admin`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def reviews(self, status: str = "open") -> list[Review]:
        return self._channel.get(list[Review], "/reviews", status=status)

    def review(self, review_id: str) -> Review:
        return self._channel.get(Review, f"/reviews/{escaped(review_id)}")

    def approve(self, review_id: str) -> Review:
        return self._channel.post(Review, f"/reviews/{escaped(review_id)}/approve")

    def reject(self, review_id: str) -> Review:
        return self._channel.post(Review, f"/reviews/{escaped(review_id)}/reject")

    def lineage(self, record_id: str) -> Lineage:
        return self._channel.get(Lineage, f"/records/{escaped(record_id)}/lineage")

    def quarantine(self, record_id: str, reason: str | None = None, *, cascade: bool = True) -> Lineage:
        path = f"/records/{escaped(record_id)}/quarantine"
        return self._channel.post(Lineage, path, reason=reason, cascade=cascade)

    def release(self, record_id: str) -> Lineage:
        return self._channel.post(Lineage, f"/records/{escaped(record_id)}/release")

    def endorse(self, record_id: str) -> Record:
        return self._channel.post(Record, f"/records/{escaped(record_id)}/endorse")

    @like(Admin.plan_erasure)
    def plan_erasure(self, **selector: object) -> ErasurePlan:
        return self._channel.post(ErasurePlan, "/erasures/plan", **selector)

    def erase(self, plan_id: str, *, idempotency_key: str) -> Receipt:
        return self._channel.post(Receipt, "/erasures", plan_id=plan_id, idempotency_key=idempotency_key)

    def receipts(self) -> list[Receipt]:
        return self._channel.get(list[Receipt], "/erasures")

    def forget_chroma(self, chroma_id: str) -> None:
        self._channel.post(type(None), "/erasures/forget-chroma", chroma_id=chroma_id)

    def export(self, subject: str, *, release: Iterable[str] = ()) -> dict[str, Any]:
        ids = [release] if isinstance(release, str) else list(release)
        return self._channel.post(dict[str, Any], "/export", subject=subject, release=ids)

    def events(self, *, after: int = 0, limit: int | None = None, last: int | None = None) -> list[Event]:
        found: list[Event] = []
        while True:
            wanted = MOST_EVENTS if limit is None else min(limit - len(found), MOST_EVENTS)
            page = self._channel.get(list[Event], "/audit/events", after=after, limit=wanted, last=last)
            found += page
            if len(page) < MOST_EVENTS:
                return found
            after, last = page[-1].seq, None

    def explain(self, event: int) -> Explanation:
        return self._channel.get(Explanation, f"/audit/events/{escaped(str(event))}/explanation")

    def verify(self, *, head: Mapping[str, Any] | None = None) -> Verification:
        return self._channel.post(Verification, "/audit/verify", head=head)

    def head(self) -> dict[str, Any]:
        return self._channel.get(dict[str, Any], "/audit/head")

    def public_key(self) -> str:
        return self._channel.get(str, "/audit/public-key")

    def policy(self) -> Policy:
        return self._channel.get(Policy, "/policy")

    def set_policy(self, policy: Policy | Mapping[str, Any] | str | os.PathLike[str] | None) -> Policy:
        """A path is that of a file on this side."""
        stated = (
            None if policy is None else load_policy(policy).model_dump(mode="json", exclude_defaults=True)
        )
        return self._channel.put(Policy, "/policy", policy=stated)
