"""Running the scanners outside the tenant's lock, and redacting or masking what they find."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from operator import index
from typing import Any, NamedTuple, TypeVar

from governed_memory.detection.classifier import InjectionEnsemble
from governed_memory.detection.protocol import INJECTION, Finding, Scanner
from governed_memory.detection.sensitive import SensitiveData
from governed_memory.engine.inputs import Draft, checked_batch
from governed_memory.engine.work import Call, Caller, UnitOfWork, judge, unit_of_work
from governed_memory.errors import Conflict, Denied, InvalidInput
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.policy_sections import is_kind
from governed_memory.kernel.reads import masked_kinds
from governed_memory.kernel.write_labels import treat_sensitive
from governed_memory.results import Hit, Record

Prepared = TypeVar("Prepared")
_ATTEMPTS = 5
# A value, after the name that it is stored under: "password: " is what shows "hunter2" to be one.
Field = tuple[str, str]
Shown = TypeVar("Shown", bound=Record | str)
_REDACTED = "[{} redacted]"
# Round brackets, because `context` escapes square ones.
_MASKED = "({} masked)"
_BETWEEN_VALUES = re.compile(r"([()]|[,;:] )")
_LONGEST_CONTEXT = 64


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
def unit_of_work_after(
    call: Call, caller: Caller, prepare: Callable[[Policy], Prepared], *, may_guess: bool = False
) -> Iterator[tuple[UnitOfWork, Prepared]]:
    """Run `prepare` before taking the lock, and again if the policy's rules for scanning then differ.

    `may_guess` starts from the policy that was last seen, which saves a look. It is for a `prepare` that
    sends no text away, since a new rule may redact some.
    """
    derived, key = call.core.ledger.derived, ("policy", call.principal.tenant)
    policy = (derived.get(key, True) if may_guess else None) or policy_in_force(call)
    for _ in range(_ATTEMPTS):
        used = policy
        try:
            prepared = prepare(used)
        except Denied:
            if _scans_alike(policy := policy_in_force(call), used):
                raise
            continue
        with suppress(_PolicyChanged), unit_of_work(call, caller) as work:
            derived.put(key, True, policy := work.operation.policy)
            if not _scans_alike(policy, used):
                raise _PolicyChanged
            yield work, prepared
            return
    raise Conflict("The tenant's policy kept changing while the text was scanned. Try again.")


def _scans_alike(one: Policy, other: Policy) -> bool:
    return one is other or (one.scanners, one.sensitive) == (other.scanners, other.sensitive)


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


def treated(call: Call, policy: Policy, drafts: Sequence[Draft]) -> list[Draft]:
    """Copies of the drafts, flagged, labelled and redacted. Raises Denied for a kind that is refused."""
    said = [draft.everything_said for draft in drafts]
    fields = [
        _fields(
            [("", draft.text), ("", draft.searchable_text), *_graph_fields(draft)],
            draft.metadata.value,
            draft.identifiers,
        )
        for draft in drafts
    ]
    texts = [name + value for each in fields for name, value in each]
    scanned = scan(call, policy, for_injection=said, for_sensitive=texts)
    result = []
    for number, draft in enumerate(drafts):
        found = _found(fields[number], scanned)
        draft = copy(draft)
        draft.flagged = said[number] in scanned.flagged
        subject = "It" if len(drafts) == 1 else f"Item {number} (counting from 0)"
        result.append(_treat(call, policy, draft, found, subject) if found else draft)
    return result


def redact(call: Call, texts: Sequence[str]) -> list[str]:
    """The texts as a write would store them."""
    policy = policy_in_force(call)
    found = scan(call, policy, for_sensitive=texts).sensitive
    kinds = {finding.kind for findings in found.values() for finding in findings}
    treatment = judge(treat_sensitive, policy, kinds)
    return [_without(text, found.get(text, ()), treatment.redacted, _REDACTED) for text in texts]


def mask(call: Call, items: Iterable[Shown], policy: Policy | None = None) -> list[Shown]:
    """Records or texts for a model to see. Pass `policy` from inside a transaction.

    They are scanned now, so a record is masked whichever release or policy it was stored under.
    """
    given: list[Any] = list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [None]
    given = [item.record if isinstance(item, Hit) else item for item in given]
    if not all(isinstance(item, Record | str) for item in given):
        raise InvalidInput("mask takes a search's hits, or a list of records or texts.")
    policy = policy or policy_in_force(call)
    kinds = masked_kinds(policy)
    fields = [[("", item)] if isinstance(item, str) else _record_fields(item) for item in given]
    # The application's scanners may be slow. They saw each record at its write, and labelled what they found.
    ask_all = any(isinstance(item, str) or kinds & item.label.sensitivity for item in given)
    texts = [name + value for each in fields for name, value in each]
    scanned = scan(call, policy, for_sensitive=texts, built_in_only=not ask_all)
    if not scanned.sensitive:
        return given
    for at, item in enumerate(given):
        if found := _found(fields[at], scanned):
            editor = _Editor(found, kinds, _MASKED)
            given[at] = editor.text(item) if isinstance(item, str) else _masked(item, editor)
    return given


class _Editor:
    """Puts a marker in the place of each finding of `kinds` in one record's fields."""

    def __init__(self, found: Mapping[Field, Sequence[Finding]], kinds: frozenset[str], marker: str) -> None:
        self._found, self._kinds, self._marker = found, kinds, marker
        self._named = {
            value: clean for name, value in found if name and (clean := self.field((name, value))) != value
        }

    def field(self, field: Field) -> str:
        """The value without what was found in it, whether alone or after its name."""
        findings = [*self._found.get(field, ()), *self._found.get(("", field[1]), ())]
        return _without(field[1], findings, self._kinds, self._marker)

    def text(self, text: str, name: str = "") -> str:
        """A text may list the metadata's values without the names that gave them away, so those go too."""
        named = self._named
        return "\n".join(
            named.get(line) or "".join(named.get(piece, piece) for piece in _BETWEEN_VALUES.split(line))
            for line in self.field((name, text)).split("\n")
        )


def _treat(
    call: Call, policy: Policy, draft: Draft, found: dict[Field, list[Finding]], subject: str
) -> Draft:
    kinds = {finding.kind for findings in found.values() for finding in findings}
    treatment = judge(treat_sensitive, policy, kinds, subject)
    if not treatment.decision.allowed:
        call.refusal_details["sensitivity"] = sorted(treatment.denied)
        raise Denied(treatment.decision)
    draft.sensitivity += tuple(treatment.labelled)
    if not treatment.redacted:
        return draft
    editor = _Editor(found, treatment.redacted, _REDACTED)
    text = editor.text(draft.text)
    index = editor.text(draft.index) if isinstance(draft.index, str) else draft.index
    return replace(
        draft,
        text=text,
        index=index,
        vector=draft.vector if (text, index) == (draft.text, draft.index) else None,
        metadata=draft.metadata.holding(_map_metadata(draft.metadata.value, editor.field, draft.identifiers)),
        redacted=tuple(sorted(treatment.redacted)),
        **_edited_graph(draft, editor),
    )


def _graph_fields(item: Draft | Record) -> list[Field]:
    """A relation's object is scanned after its predicate: "password" is what shows "hunter2" to be one."""
    names = [*item.entities, *(part for relation in item.relations for part in relation)]
    return [("", name) for name in names] + [(_prefix(name), value) for _, name, value in item.relations]


def _edited_graph(item: Draft | Record, editor: _Editor) -> dict[str, Any]:
    """Without the names that hold a finding, since a marker in their place would link unrelated records."""
    edited = editor.text(item.text) if item.entities or item.relations else ""

    def is_clean(name: str) -> bool:
        return editor.text(name) == name and (name in edited or name not in item.text)

    return {
        "entities": tuple(filter(is_clean, item.entities)),
        "relations": tuple(each for each in item.relations if all(map(is_clean, each))),
    }


def _record_fields(record: Record) -> list[Field]:
    names = [("", name) for name in (record.key, record.ref, record.source) if name] + _graph_fields(record)
    return _fields([("", record.text), (_prefix(record.key), record.text), *names], record.metadata)


def _masked(record: Record, editor: _Editor) -> Record:
    return replace(
        record,
        text=editor.text(record.text, _prefix(record.key)),
        key=record.key and editor.field(("", record.key)),
        ref=record.ref and editor.field(("", record.ref)),
        source=editor.field(("", record.source)),
        metadata=_map_metadata(record.metadata, editor.field),
        **_edited_graph(record, editor),
    )


def _prefix(name: str | None) -> str:
    return "" if name is None else f"{name[-_LONGEST_CONTEXT:]}: "


def _fields(texts: Iterable[Field], metadata: Mapping[str, Any], skip: Collection[str] = ()) -> list[Field]:
    fields = {field: field[1] for field in texts}
    if metadata:
        _map_metadata(metadata, lambda field: fields.setdefault(field, field[1]), skip)
    return list(fields)


def _map_metadata(
    metadata: Mapping[str, Any], change: Callable[[Field], str], skip: Collection[str] = ()
) -> dict[str, Any]:
    """The metadata, with `change` applied to each string and whole number outside the fields in `skip`."""

    def walk(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: walk(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(name, item) for item in value]
        if isinstance(value, bool) or not isinstance(value, str | int):
            return value
        changed = change((_prefix(name), str(value)))
        return value if changed == str(value) else changed

    skipped = set(skip)
    return {key: item if key in skipped else walk(key, item) for key, item in metadata.items()}


def _found(fields: Iterable[Field], scanned: Scanned) -> dict[Field, list[Finding]]:
    return {field: findings for field in fields if (findings := _within(field, scanned))}


def _within(field: Field, scanned: Scanned) -> list[Finding]:
    """The findings that reach into the field's value, measured from its start."""
    name, value = field
    return [
        Finding(kind, (max(span[0] - len(name), 0), span[1] - len(name)))
        for kind, span in scanned.sensitive.get(name + value, ())
        if span and span[1] > len(name)
    ]


def _without(text: str, findings: Iterable[Finding], kinds: frozenset[str], marker: str) -> str:
    pieces, reached = [], 0
    for (start, end), kind in sorted((span, kind) for kind, span in findings if span and kind in kinds):
        if start >= reached:
            pieces += [text[reached:start], marker.format(kind)]
        reached = max(reached, end)
    return "".join([*pieces, text[reached:]])
