"""Running the scanners: in batches, outside the tenant's lock, under the policy that then decides."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import index
from typing import NamedTuple, TypeVar

from governed_memory.detection.ensemble import InjectionEnsemble
from governed_memory.detection.protocol import INJECTION, Finding, Scanner
from governed_memory.detection.sensitive import SensitiveData
from governed_memory.errors import Conflict, InvalidInput
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.sections import is_kind
from governed_memory.operations.arguments import checked_batch
from governed_memory.operations.core import Call, judge
from governed_memory.operations.visit import Caller, Visit, visiting

Prepared = TypeVar("Prepared")

_ATTEMPTS = 5


class Scanned(NamedTuple):
    """The texts that hold an injection, and the sensitive data in each text that holds any."""

    flagged: set[str]
    sensitive: dict[str, list[Finding]]


class _PolicyChanged(Exception):
    """Undoes a transaction whose texts were scanned under another policy."""


def checked_scanners(scanners: Sequence[Scanner] | None) -> tuple[Scanner, ...]:
    given = [InjectionEnsemble()] if scanners is None else checked_batch(scanners, "scanners")
    if any(isinstance(each, type) or not callable(getattr(each, "scan", None)) for each in given):
        raise InvalidInput("scanners must be objects with a method scan(texts), not classes or functions.")
    return tuple(given)


def policy_in_force(call: Call) -> Policy:
    with call.snapshot() as operation:
        return operation.policy


@contextmanager
def visiting_after(
    call: Call, caller: Caller, prepare: Callable[[Policy], Prepared]
) -> Iterator[tuple[Visit, Prepared]]:
    """Run `prepare` before taking the lock, and again if the policy's rules for scanning then differ."""
    policy = policy_in_force(call)
    for _ in range(_ATTEMPTS):
        prepared, used = prepare(policy), policy
        with suppress(_PolicyChanged), visiting(call, caller) as visit:
            policy = visit.operation.policy
            if policy is not used and (policy.scanners, policy.sensitive) != (used.scanners, used.sensitive):
                raise _PolicyChanged
            yield visit, prepared
            return
    raise Conflict("The tenant's policy kept changing while the text was scanned. Try again.")


def scan(
    call: Call,
    policy: Policy,
    *,
    for_injection: Sequence[str] = (),
    for_sensitive: Sequence[str] = (),
    built_in_only: bool = False,
) -> Scanned:
    """Each scanner is called at most once, and sees each distinct text once. One that fails denies."""
    suspects = dict.fromkeys(for_injection if policy.scanners.injection else ())
    private = dict.fromkeys(for_sensitive)
    scanned = Scanned(set(), {})
    for scanner in (*(() if built_in_only else call.core.scanners), SensitiveData(policy)):
        # Only of our own scanners is it known what they look for.
        wanted = {InjectionEnsemble: suspects, SensitiveData: private}.get(type(scanner))
        texts = tuple(filter(None, suspects | private if wanted is None else wanted))
        for text, finding in judge(_findings, scanner, texts) if texts else ():
            if finding.kind != INJECTION and text in private:
                scanned.sensitive.setdefault(text, []).append(finding)
            elif finding.kind == INJECTION and text in suspects:
                scanned.flagged.add(text)
    return scanned


def _findings(scanner: Scanner, texts: Sequence[str]) -> list[tuple[str, Finding]]:
    answers = list(scanner.scan(texts))
    if len(answers) != len(texts) or not all(isinstance(answer, list | tuple) for answer in answers):
        raise TypeError(f"{type(scanner).__name__}.scan must return one list of findings for each text.")
    return [
        (text, _checked(finding, text))
        for text, answer in zip(texts, answers, strict=True)
        for finding in answer
    ]


def _checked(finding: object, text: str) -> Finding:
    if not isinstance(finding, Finding):
        raise TypeError(f"A scanner must answer with Findings, not {type(finding).__name__}.")
    kind, span = finding
    if not is_kind(kind):
        raise TypeError("A finding's kind must be a short, printable name.")
    start, end = (0, len(text)) if span is None else map(index, span)
    if not 0 <= start < end <= len(text):
        raise ValueError("A finding's span must be a start and a later end, both within its text.")
    return Finding(kind, (start, end))
