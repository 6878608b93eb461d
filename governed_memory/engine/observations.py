"""Text that reaches the model from outside this memory.

It is scanned for injections only: sensitive data counts when it is written, and is looked for then.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from pydantic_core import to_jsonable_python

from governed_memory.detection.protocol import strings_in
from governed_memory.engine.evidence import keep_notes
from governed_memory.engine.reads import Objections
from governed_memory.engine.scans import Scanned, scan, unit_of_work_after
from governed_memory.engine.work import Call, Caller, UnitOfWork, judge, unit_of_work
from governed_memory.errors import InvalidInput
from governed_memory.kernel.decisions import PERMITTED, Decision
from governed_memory.kernel.evidence import notes_of_content
from governed_memory.kernel.labels import RatedLabel, Standing
from governed_memory.kernel.policy import TOOL_PREFIX, USER
from governed_memory.kernel.reads import Reader, Relation, may_lose_its_label, may_read
from governed_memory.kernel.write_labels import treat_sensitive
from governed_memory.ledger.conversations import Observation
from governed_memory.limits import check_size


def observe(
    call: Call,
    caller: Caller,
    source: str | None,
    tool: str | None,
    ref: str | None,
    content: object,
    *,
    vouch: bool,
) -> RatedLabel:
    """Join a source's label to the conversation's. `content` is a text, JSON data or None."""
    text = "\n".join(strings_in(content))
    with _unit_of_work_with(call, caller, [text] if text else []) as (work, scanned):
        policy = work.operation.policy
        source = source or policy.source_behind(f"{TOOL_PREFIX}{tool}")
        observation = Observation(source, tool, ref, bool(scanned.flagged))
        take_in(work, observation)
        notes = judge(
            notes_of_content, policy, source, tool, content, vouches=vouch, flagged=observation.flagged
        )
        keep_notes(work, notes)
        work.operation.audit(PERMITTED, source=source, tool=tool, flagged=observation.flagged)
        return policy.rate(work.seen.label)


def observe_input(call: Call, caller: Caller, text: str) -> None:
    with _unit_of_work_with(call, caller, [text] if text else []) as (work, scanned):
        policy, flagged = work.operation.policy, bool(scanned.flagged)
        keep_notes(work, judge(notes_of_content, policy, USER, None, text, vouches=True, flagged=flagged))
        work.operation.audit(PERMITTED, source=USER, input_flagged=flagged)


def as_json(value: object) -> object:
    """The value as JSON data. A part that is not JSON counts by its repr."""
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="constants", fallback=repr)


def checked_result(result: object) -> object:
    check_size(result, "result")
    try:
        return as_json(result)
    except ValueError:
        raise InvalidInput(
            "result contains itself, is too deep or has a broken key; pass it as text."
        ) from None


def screen(
    call: Call, caller: Caller, texts: Sequence[str], source: str, *, include_untrusted: bool
) -> list[Decision]:
    """Pass outside texts through the read gate as if they were records, and observe those that pass."""
    with _unit_of_work_with(call, caller, texts) as (work, scanned):
        operation, policy = work.operation, work.operation.policy
        reader = Reader(policy, caller.principal.purpose, include_untrusted)
        flags = [text in scanned.flagged for text in texts]
        verdicts: dict[bool, Decision] = {}
        for flagged in set(flags):
            standing = Standing(policy.taint_from(source, flagged=flagged).label)
            decision = judge(may_read, reader, standing, Relation())
            assert decision is not None, "An active record is always there to be judged."
            verdicts[flagged] = decision
            if decision.allowed:
                take_in(work, Observation(source, flagged=flagged))
        decisions = [verdicts[flagged] for flagged in flags]
        shown = [text for text, decision in zip(texts, decisions, strict=True) if decision.allowed]
        keep_notes(work, judge(notes_of_content, policy, source, None, shown, vouches=False))
        objections = Objections()
        objections.count(None, Counter(decision for decision in decisions if decision.causes))
        operation.notices += [("A read left out outside text", decision) for decision in objections.totals]
        operation.audit(
            PERMITTED,
            source=source,
            flagged=bool(verdicts.get(True)),
            passed=sum(map(bool, decisions)),
            **objections.for_the_chain(),
        )
        return decisions


def screen_write(call: Call, caller: Caller, text: str, sources: Sequence[str]) -> Decision:
    check_size(text, "text")
    scan_text = partial(scan, call, for_injection=[text], for_sensitive=[text])
    with unit_of_work_after(call, caller, scan_text) as (work, scanned):
        policy, taint = work.operation.policy, work.seen
        for source in sources:
            taint = taint.join(policy.taint_from(source, flagged=bool(scanned.flagged)))
        kinds = {finding.kind for finding in scanned.sensitive.get(text, ())}
        treatment = judge(treat_sensitive, policy, kinds, can_redact=False)
        return work.operation.audit(
            treatment.decision and judge(may_lose_its_label, policy, taint),
            origins=sorted(taint.label.origins),
            flagged=taint.label.flagged,
            sensitivity=sorted(treatment.labelled | treatment.denied),
        )


@contextmanager
def _unit_of_work_with(
    call: Call, caller: Caller, texts: Sequence[str]
) -> Iterator[tuple[UnitOfWork, Scanned]]:
    if texts:
        check_size(texts, "text")
        scan_texts = partial(scan, call, for_injection=texts)
        with unit_of_work_after(call, caller, scan_texts, may_guess=True) as entered:
            yield entered
    else:
        with unit_of_work(call, caller) as work:
            yield work, Scanned(set(), {})


def take_in(work: UnitOfWork, observation: Observation) -> None:
    taint = work.operation.policy.taint_from(observation.source, flagged=observation.flagged)
    work.seen = work.seen.join(taint)
    if taint.label.origins or taint.label.flagged:
        work.ledger.flows.add_observation(work.conversation, observation, work.ledger.tenant.next_seq)
