"""The routes of `Admin`, which checks the roles."""

from typing import Annotated, Any

from fastapi import Path, Query

from fastapi_governed_memory import wire
from fastapi_governed_memory.routing import AdminCaller, new_router
from governed_memory import InvalidInput, Policy, Record, Review
from governed_memory.types import ErasurePlan, Event, Explanation, Lineage, Receipt, Verification

router = new_router("admin")


@router.get("/reviews")
def reviews(caller: AdminCaller, query: Annotated[wire.Queue, Query()]) -> list[Review]:
    """Oldest first."""
    return caller.admin().reviews(query.status)


@router.get("/reviews/{id}")
def review(caller: AdminCaller, id: str) -> Review:
    return caller.admin().review(id)


@router.post("/reviews/{id}/approve")
def approve(caller: AdminCaller, id: str) -> Review:
    """Carry out a held change, or let a held action run once."""
    return caller.admin().approve(id)


@router.post("/reviews/{id}/reject")
def reject(caller: AdminCaller, id: str) -> Review:
    return caller.admin().reject(id)


@router.get("/records/{id}/lineage")
def lineage(caller: AdminCaller, id: str) -> Lineage:
    """What quarantining this record would reach."""
    return caller.admin().lineage(id)


@router.post("/records/{id}/quarantine")
def quarantine(caller: AdminCaller, id: str, body: wire.Quarantine) -> Lineage:
    """Withhold a record and its descendants, and taint their readers."""
    return caller.admin().quarantine(id, **body.given())


@router.post("/records/{id}/release")
def release(caller: AdminCaller, id: str) -> Lineage:
    """Undo the quarantine that began at this record."""
    return caller.admin().release(id)


@router.post("/records/{id}/endorse")
def endorse(caller: AdminCaller, id: str) -> Record:
    """Trust this one version."""
    return caller.admin().endorse(id)


@router.post("/erasures/plan")
def plan_erasure(caller: AdminCaller, body: wire.PlanErasure) -> ErasurePlan:
    """List what erasing would destroy, and destroy nothing."""
    return caller.admin().plan_erasure(**body.given())


@router.post("/erasures")
def erase(caller: AdminCaller, body: wire.Erase) -> Receipt:
    """Carry out a plan. A repeat retries what failed, else gives the same receipt."""
    return caller.admin().erase(**body.given())


@router.get("/erasures")
def receipts(caller: AdminCaller) -> list[Receipt]:
    return caller.admin().receipts()


@router.post("/erasures/forget-chroma")
def forget_chroma(caller: AdminCaller, body: wire.ForgetChroma) -> None:
    """Declare that a Chroma which a receipt names is gone for good."""
    caller.admin().forget_chroma(body.chroma_id)


@router.post("/export")
def export(caller: AdminCaller, body: wire.Export) -> dict[str, Any]:
    """All that is held about a person."""
    return caller.admin().export(**body.given())


@router.get("/audit/events")
def events(caller: AdminCaller, query: Annotated[wire.Events, Query()]) -> list[Event]:
    """Oldest first. For the next page, pass the last `seq` as `after`."""
    return caller.admin().events(**query.given())


@router.get("/audit/events/{seq}/explanation")
def explain(caller: AdminCaller, seq: Annotated[str, Path(pattern=r"^[0-9]{1,18}$")]) -> Explanation:
    """Why that event's decision fell as it did."""
    if not (seq.isdecimal() and len(seq) <= 18):
        raise InvalidInput("seq must be an event's sequence number.")
    return caller.admin().explain(int(seq))


@router.post("/audit/verify")
def verify(caller: AdminCaller, body: wire.Verify) -> Verification:
    """Check every hash and signature, and against a `head` that was kept elsewhere."""
    return caller.admin().verify(head=body.head)


@router.get("/audit/head")
def head(caller: AdminCaller) -> dict[str, Any]:
    """The chain's newest place, signed."""
    return caller.admin().head()


@router.get("/audit/public-key")
def public_key(caller: AdminCaller) -> str:
    return caller.admin().public_key()


@router.get("/policy")
def policy(caller: AdminCaller) -> dict[str, Any]:
    """The policy in force for the tenant, without its defaults."""
    return _document(caller.admin().policy())


@router.put("/policy")
def set_policy(caller: AdminCaller, body: wire.SetPolicy) -> dict[str, Any]:
    """Store the tenant's own policy."""
    return _document(caller.admin().set_policy(body.policy))


def _document(policy: Policy) -> dict[str, Any]:
    return policy.model_dump(mode="json", exclude_defaults=True)
