"""Taking sensitive data out of text: redacting it from a write, and masking it in what a model is shown."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

from governed_memory.detection.protocol import Finding
from governed_memory.errors import Denied, InvalidInput
from governed_memory.kernel.gates.writing import treat_sensitive
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.secrets import masked_kinds
from governed_memory.operations.core import Call, judge
from governed_memory.operations.requests import Draft
from governed_memory.operations.scanning import Scanned, policy_in_force, scan
from governed_memory.results import Record

# A value, after the name that it is stored under: "password: " is what shows "hunter2" to be one.
Field = tuple[str, str]
Shown = TypeVar("Shown", bound=Record | str)

_REDACTED = "[{} redacted]"
# Round brackets, because `context` escapes square ones.
_MASKED = "({} masked)"
_BETWEEN_VALUES = re.compile(r"([()]|[,;:] )")
_LONGEST_CONTEXT = 64


def treated(call: Call, policy: Policy, drafts: Sequence[Draft]) -> list[Draft]:
    """Copies of the drafts, flagged, labelled and redacted. Raises Denied for a kind that is refused."""
    said = [draft.everything_said for draft in drafts]
    fields = [
        _fields([("", draft.text), ("", draft.searchable_text)], draft.metadata.value, draft.identifiers)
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
    """Copies of records or texts for a model to see. Pass `policy` from inside a transaction.

    They are scanned now, so a record is masked whichever release or policy it was stored under.
    """
    given: list[Any] = list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [None]
    if not all(isinstance(item, Record | str) for item in given):
        raise InvalidInput("mask takes a list of records or texts. For a search's hit, pass hit.record.")
    policy = policy or policy_in_force(call)
    kinds = masked_kinds(policy)
    fields = [[("", item)] if isinstance(item, str) else _record_fields(item) for item in given]
    # The application's scanners may be slow. They saw each record at its write, and labelled what they found.
    ask_all = any(isinstance(item, str) or kinds & item.label.sensitivity for item in given)
    texts = [name + value for each in fields for name, value in each]
    scanned = scan(call, policy, for_sensitive=texts, built_in_only=not ask_all)
    editors = (_Editor(_found(each, scanned), kinds, _MASKED) for each in fields)
    masked: list[Any] = [
        editor.text(item) if isinstance(item, str) else _masked(item, editor)
        for item, editor in zip(given, editors, strict=True)
    ]
    return masked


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
    )


def _record_fields(record: Record) -> list[Field]:
    names = [("", name) for name in (record.key, record.ref, record.source) if name]
    return _fields([("", record.text), (_prefix(record.key), record.text), *names], record.metadata)


def _masked(record: Record, editor: _Editor) -> Record:
    return replace(
        record,
        text=editor.text(record.text, _prefix(record.key)),
        key=record.key and editor.field(("", record.key)),
        ref=record.ref and editor.field(("", record.ref)),
        source=editor.field(("", record.source)),
        metadata=_map_metadata(record.metadata, editor.field),
    )


def _prefix(name: str | None) -> str:
    return "" if name is None else f"{name[-_LONGEST_CONTEXT:]}: "


def _fields(texts: Iterable[Field], metadata: Mapping[str, Any], skip: Collection[str] = ()) -> list[Field]:
    fields = {field: field[1] for field in texts}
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
