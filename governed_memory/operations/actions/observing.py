"""Text that reaches the model from outside this memory.

It is scanned for injections only: sensitive data counts when it is written, and is looked for then.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from pydantic_core import to_jsonable_python

from governed_memory.detection.strings import strings_in
from governed_memory.errors import InvalidInput
from governed_memory.kernel.decisions import PERMITTED, Decision
from governed_memory.kernel.gates.reading import Reader, Relation, may_lose_its_label, may_read
from governed_memory.kernel.gates.writing import treat_sensitive
from governed_memory.kernel.labels import RatedLabel, Standing
from governed_memory.kernel.policy import TOOL_PREFIX
from governed_memory.ledger.flows import Observation
from governed_memory.operations.core import Call, judge
from governed_memory.operations.reads.objections import Objections
from governed_memory.operations.scanning import Scanned, scan, visiting_after
from governed_memory.operations.visit import Caller, Visit, visiting


def observe(
    call: Call, caller: Caller, source: str | None, tool: str | None, ref: str | None, content: object
) -> RatedLabel:
    """Join a source's label to the conversation's. `content` is a text, JSON data or None."""
    text = "\n".join(strings_in(content))
    with _visiting_with(call, caller, [text] if text else []) as (visit, scanned):
        policy = visit.operation.policy
        source = source or policy.source_behind(f"{TOOL_PREFIX}{tool}")
        observation = Observation(source, tool, ref, bool(scanned.flagged))
        take_in(visit, observation)
        visit.operation.audit(PERMITTED, source=source, tool=tool, flagged=observation.flagged)
        return policy.rate(visit.seen.label)


def observe_input(call: Call, caller: Caller, text: str) -> None:
    with _visiting_with(call, caller, [text] if text else []) as (visit, scanned):
        visit.operation.audit(PERMITTED, source="user", input_flagged=bool(scanned.flagged))


def checked_result(result: object) -> object:
    """A tool's result as JSON data. A part that is not JSON counts by its repr."""
    try:
        return to_jsonable_python(result, bytes_mode="base64", inf_nan_mode="constants", fallback=repr)
    except ValueError:
        raise InvalidInput("result contains itself or is nested too deeply; pass it as text.") from None


def screen(
    call: Call, caller: Caller, texts: Sequence[str], source: str, *, include_untrusted: bool
) -> list[Decision]:
    """Pass outside texts through the read gate as if they were records, and observe those that pass."""
    with _visiting_with(call, caller, texts) as (visit, scanned):
        operation, policy = visit.operation, visit.operation.policy
        reader = Reader(policy, caller.principal.purpose, include_untrusted)
        flags = [text in scanned.flagged for text in texts]
        verdicts: dict[bool, Decision] = {}
        for flagged in set(flags):
            standing = Standing(policy.exposure_to(source, flagged=flagged).label)
            decision = judge(may_read, reader, standing, Relation())
            assert decision is not None, "An active record is always there to be judged."
            verdicts[flagged] = decision
            if decision.allowed:
                take_in(visit, Observation(source, flagged=flagged))
        decisions = [verdicts[flagged] for flagged in flags]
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
    scan_text = partial(scan, call, for_injection=[text], for_sensitive=[text])
    with visiting_after(call, caller, scan_text) as (visit, scanned):
        policy, exposure = visit.operation.policy, visit.seen
        for source in sources:
            exposure = exposure.join(policy.exposure_to(source, flagged=bool(scanned.flagged)))
        kinds = {finding.kind for finding in scanned.sensitive.get(text, ())}
        treatment = judge(treat_sensitive, policy, kinds, can_redact=False)
        return visit.operation.audit(
            treatment.decision and judge(may_lose_its_label, policy, exposure),
            origins=sorted(exposure.label.origins),
            flagged=exposure.label.flagged,
            sensitivity=sorted(treatment.labelled | treatment.denied),
        )


@contextmanager
def _visiting_with(call: Call, caller: Caller, texts: Sequence[str]) -> Iterator[tuple[Visit, Scanned]]:
    if texts:
        with visiting_after(call, caller, partial(scan, call, for_injection=texts)) as entered:
            yield entered
    else:
        with visiting(call, caller) as visit:
            yield visit, Scanned(set(), {})


def take_in(visit: Visit, observation: Observation) -> None:
    exposure = visit.operation.policy.exposure_to(observation.source, flagged=observation.flagged)
    visit.seen = visit.seen.join(exposure)
    if exposure.label.origins or exposure.label.flagged:
        visit.ledger.flows.add_observation(visit.conversation, observation, visit.ledger.tenant.next_seq)
