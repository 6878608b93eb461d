import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from governed_memory.kernel.chain import Head, extend

KEYS = st.from_regex(r"x[a-z_.]{1,12}", fullmatch=True)
VALUES = st.recursive(
    st.text() | st.booleans() | st.integers(0, 2**53 - 1),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
)


@given(st.dictionaries(KEYS, VALUES), st.text())
def test_an_event_is_rfc_8785_json(event, tenant):
    link = extend(Ed25519PrivateKey.generate(), tenant, Head(), event)
    assert link.body == rfc8785.dumps(event | {"format": 1, "tenant": tenant, "seq": 1, "prev": Head().hash})
