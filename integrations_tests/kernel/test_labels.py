from hypothesis import given
from hypothesis import strategies as st

from governed_memory import Policy, Trust
from governed_memory.kernel.labels import ANY_PURPOSE, Label, Taint

SOURCES = ["user", "agent", "email", "crm", "import", "reviewed", "tool:mail", "tool:docs"]
PURPOSES = ["support", "sales", "billing"]


def sets(names):
    return st.frozensets(st.sampled_from(names), max_size=3)


def policy_with(levels, tools):
    sources = {level: [name for name in levels if levels[name] == level] for level in Trust}
    return Policy.model_validate({"sources": sources, "tools": tools})


labels = st.builds(Label, sets(SOURCES), st.just(ANY_PURPOSE) | sets(PURPOSES), sets("ab"), st.booleans())
taints = st.builds(Taint, labels, sets(["user", "tenant", "team:cx"]), sets("qr"))
policies = st.builds(
    policy_with,
    st.dictionaries(st.sampled_from([*SOURCES, "*", "tool:*"]), st.sampled_from(Trust)),
    st.dictionaries(st.sampled_from(["mail", "docs", "*"]), st.sampled_from(["crm", "email", "@reads"])),
)


def served(label):
    return {purpose for purpose in [*PURPOSES, None] if {"*", purpose} & label.purposes}


@given(policies, labels, labels)
def test_a_join_has_the_lower_trust_under_any_policy(policy, one, other):
    assert policy.trust(one.join(other)).rank == min(policy.trust(one).rank, policy.trust(other).rank)


@given(taints, taints)
def test_a_join_serves_only_shared_purposes_and_forgets_nothing(one, other):
    joined = one.join(other)
    assert served(joined.label) == served(one.label) & served(other.label)
    assert joined.label.sensitivity >= one.label.sensitivity
    assert joined.audiences >= one.audiences
    assert joined.quarantines >= one.quarantines


@given(taints, taints, taints)
def test_neither_order_nor_repetition_changes_a_join(a, b, c):
    assert a.join(b) == b.join(a)
    assert a.join(b).join(c) == a.join(b.join(c))
    assert a.join(a) == a.join(Taint()) == a
