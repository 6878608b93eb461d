import string

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from governed_memory.kernel.chain import Head, extend

KEYS = st.text(string.ascii_lowercase + "_.", min_size=1, max_size=12).map("x{}".format)
VALUES = st.recursive(
    st.text() | st.booleans() | st.integers(0, 2**53 - 1),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@given(st.dictionaries(KEYS, VALUES, max_size=6), st.text())
def test_an_event_is_rfc_8785_json(event, tenant):
    link = extend(Ed25519PrivateKey.generate(), tenant, Head(), event)
    assert link.body == rfc8785.dumps(event | {"format": 1, "tenant": tenant, "seq": 1, "prev": Head().hash})
