"""What the scanners' findings do to a write, before anything is embedded, hashed or stored."""

import re
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from governed_memory.detection.protocol import Finding
from governed_memory.errors import Denied
from governed_memory.kernel.gates.writing import treat_sensitive
from governed_memory.kernel.policy import Policy
from governed_memory.operations.core import Call, judge
from governed_memory.operations.requests import Draft
from governed_memory.operations.scanning import Scanned, policy_in_force, scan

# A value in metadata, after its field's name: "password: " is what shows "hunter2" to be one.
Field = tuple[str, str]

_BETWEEN_VALUES = re.compile(r"([()]|[,;:] )")
_LONGEST_CONTEXT = 64


def treated(call: Call, policy: Policy, drafts: Sequence[Draft]) -> list[Draft]:
    """Copies of the drafts, flagged, labelled and redacted. Raises Denied for a kind that is refused."""
    said = [draft.everything_said for draft in drafts]
    fields = [_fields(draft) for draft in drafts]
    texts = [name + value for each in fields for name, value in each]
    scanned = scan(call, policy, for_injection=said, for_sensitive=texts)
    result = []
    for number, draft in enumerate(drafts):
        found = {field: findings for field in fields[number] if (findings := _within(field, scanned))}
        draft = copy(draft)
        draft.flagged = said[number] in scanned.flagged
        subject = "It" if len(drafts) == 1 else f"Item {number} (counting from 0)"
        result.append(_treat(call, policy, draft, found, subject) if found else draft)
    return result


def redact(call: Call, texts: Sequence[str]) -> list[str]:
    policy = policy_in_force(call)
    found = scan(call, policy, for_sensitive=texts).sensitive
    kinds = {finding.kind for findings in found.values() for finding in findings}
    treatment = judge(treat_sensitive, policy, kinds)
    return [_without(text, found.get(text, ()), treatment.redacted) for text in texts]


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
    clean = {field: _without(field[1], findings, treatment.redacted) for field, findings in found.items()}
    echoes = {value: cleaned for (name, value), cleaned in clean.items() if name and cleaned != value}

    def redacted(text: str) -> str:
        # A text that lists the metadata's values may lack the names that gave them away.
        return "\n".join(
            echoes.get(line) or "".join(echoes.get(piece, piece) for piece in _BETWEEN_VALUES.split(line))
            for line in clean.get(("", text), text).split("\n")
        )

    text, index = redacted(draft.text), redacted(draft.index) if isinstance(draft.index, str) else draft.index
    return replace(
        draft,
        text=text,
        index=index,
        vector=draft.vector if (text, index) == (draft.text, draft.index) else None,
        metadata=draft.metadata.holding(_map_metadata(draft, lambda field: clean.get(field, field[1]))),
        redacted=tuple(sorted(treatment.redacted)),
    )


def _fields(draft: Draft) -> list[Field]:
    fields = {field: field[1] for field in (("", draft.text), ("", draft.searchable_text))}
    _map_metadata(draft, lambda field: fields.setdefault(field, field[1]))
    return list(fields)


def _map_metadata(draft: Draft, change: Callable[[Field], str]) -> dict[str, Any]:
    """The metadata, with `change` applied to each string and whole number that is not an identifier."""

    def walk(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: walk(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(name, item) for item in value]
        if isinstance(value, bool) or not isinstance(value, str | int):
            return value
        changed = change((f"{name[-_LONGEST_CONTEXT:]}: ", str(value)))
        return value if changed == str(value) else changed

    identifiers = set(draft.identifiers)
    return {
        key: item if key in identifiers else walk(key, item) for key, item in draft.metadata.value.items()
    }


def _within(field: Field, scanned: Scanned) -> list[Finding]:
    """The findings that reach into the field's value, measured from its start."""
    name, value = field
    return [
        Finding(kind, (max(span[0] - len(name), 0), span[1] - len(name)))
        for kind, span in scanned.sensitive.get(name + value, ())
        if span and span[1] > len(name)
    ]


def _without(text: str, findings: Iterable[Finding], kinds: frozenset[str]) -> str:
    pieces, reached = [], 0
    for (start, end), kind in sorted((span, kind) for kind, span in findings if span and kind in kinds):
        if start >= reached:
            pieces += [text[reached:start], f"[{kind} redacted]"]
        reached = max(reached, end)
    return "".join([*pieces, text[reached:]])
