"""Over HTTP, only a credential that is granted a source vouches as it."""

import pytest

TO = {"to": "ann@example.com"}
POLICY = {
    "tools": {"find_contact": "contacts", "read_card": {"source": "crm", "fields": {"email": "contacts"}}},
    "actions": {"send_email": {"arguments": {"to": {"from": ["user", "contacts"]}}}},
}
TYPED = {"source": "user", "text": "Mail ann@example.com"}
FOUND = {"tool": "find_contact", "result": {"email": "ann@example.com"}}
CARD = FOUND | {"tool": "read_card"}


@pytest.mark.parametrize(
    ("granted", "observed", "is_allowed"),
    [
        ([], TYPED, False),
        (["crm"], TYPED, False),
        (["user"], TYPED, True),
        (["*"], TYPED, True),
        (["user"], TYPED | {"vouch": False}, False),
        (["user"], FOUND, False),
        (["contacts"], FOUND, True),
        (["crm"], CARD, False),
        (["crm"], CARD | {"source": "crm"}, False),
        (["crm", "contacts"], CARD, True),
    ],
)
def test_an_observation_vouches_only_as_granted_sources(admin, connect, granted, observed, is_allowed):
    admin.set_policy(POLICY)
    chat = connect(users=["jane"], sources=granted).conversation()
    chat.observe(**observed)
    chat.observe("email")
    decision = chat.authorize("send_email", TO)
    assert decision.allowed is is_allowed
    failed = [(each.name, each.seen_in[0].vouches) for each in decision.failed_arguments]
    assert failed == ([] if is_allowed else [("to", False)])
