"""Scanning is bounded, and past the bound each question gets its stricter answer."""

import pytest

from governed_memory import Policy
from governed_memory.kernel import evidence
from governed_memory.kernel.evidence import Evidence, notes_of_call, notes_of_content

POLICY = Policy.model_validate({"tools": {"contacts": "crm"}})


def evidence_of(*notes):
    return Evidence(POLICY, [(note.channel, note.entry(seq)) for seq, (note,) in enumerate(notes, 1)])


@pytest.mark.parametrize(("bound", "is_within"), [(2**30, True), (100, False)])
def test_past_the_bound_nothing_vouches_and_anything_may_be_a_copy(monkeypatch, bound, is_within):
    monkeypatch.setattr(evidence, "_MOST_BYTES_SCANNED", bound)
    padding = " and more" * 20
    typed = evidence_of(notes_of_content(POLICY, "user", None, f"Mail Ann Lee{padding}", vouches=True))
    assert typed.is_from("Ann Lee", ["user"]) == is_within
    returned = evidence_of(
        notes_of_call(POLICY, "contacts", {"query": f"Ann{padding}"}),
        notes_of_content(POLICY, "crm", "contacts", "ann@books.example", vouches=True),
    )
    assert returned.is_from("ann@books.example", ["crm"]) == is_within
    secret = evidence_of(notes_of_content(POLICY, "secret", None, ["tulip garden"], vouches=False))
    assert any(secret.copied(f"A tulip{padding}", ["secret"])) != is_within
