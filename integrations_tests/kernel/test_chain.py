import hashlib

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import assume, given
from hypothesis import strategies as st

from governed_memory.kernel import chain
from governed_memory.kernel.chain import Anchor, Head

KEY, OTHER_KEY = (Ed25519PrivateKey.from_private_bytes(bytes([n]) * 32) for n in (1, 2))


def build(key=KEY, tenant="acme", note="é"):
    links = []
    for _ in range(8):
        links.append(chain.extend(key, tenant, links[-1].head if links else Head(), {"note": note}))
    return links


LINKS = build()
places = st.integers(0, 7)


def verify(links, anchor=None, end=LINKS[-1].head):
    return chain.verify(KEY.public_key(), "acme", links, end, anchor)


def test_an_event_is_canonical_json_whose_hash_is_signed():
    body = f'{{"format":1,"note":"é","prev":"{"0" * 64}","seq":1,"tenant":"acme"}}'.encode()
    assert LINKS[0] == (1, body, KEY.sign(hashlib.sha256(body).digest()))
    assert verify(LINKS) == chain.Verification(True, 8)


@given(places, st.sampled_from(["body", "signature"]), st.integers(0, 999), st.integers(1, 255))
def test_any_edit_is_located(at, field, offset, bits):
    edited = bytearray(getattr(LINKS[at], field))
    edited[offset % len(edited)] ^= bits
    result = verify([*LINKS[:at], LINKS[at]._replace(**{field: bytes(edited)}), *LINKS[at + 1 :]])
    assert (result.ok, result.first_bad, result.events) == (False, at + 1, at)


@given(st.sets(places, min_size=1), st.booleans())
def test_any_removal_is_located(gone, renumber):
    kept = [link for at, link in enumerate(LINKS) if at not in gone]
    result = verify(link._replace(seq=seq) if renumber else link for seq, link in enumerate(kept, 1))
    assert (result.ok, result.first_bad) == (False, min(gone) + 1)


@given(st.permutations(LINKS), st.booleans())
def test_any_reordering_is_located(shuffled, renumber):
    assume(shuffled != LINKS)
    result = verify(link._replace(seq=seq) if renumber else link for seq, link in enumerate(shuffled, 1))
    moved = next(seq for seq, link in enumerate(shuffled, 1) if link.seq != seq)
    assert (result.ok, result.first_bad) == (False, moved)


@pytest.mark.parametrize(
    ("at", "foreign"), [(0, {"key": OTHER_KEY}), (0, {"tenant": "globex"}), (3, {"note": "a fork"})]
)
def test_another_chains_events_do_not_pass(at, foreign):
    links = LINKS[:at] + build(**foreign)[at:]
    assert verify(links, end=links[-1].head).first_bad == at + 1


def test_the_chain_must_end_at_its_recorded_head():
    assert verify(LINKS, end=LINKS[4].head).first_bad == 6
    assert verify(LINKS, end=Head(8, "f" * 64)).first_bad == 8


@given(places)
def test_a_chain_verifies_from_a_signed_anchor_only(at):
    head, rest = LINKS[at].head, LINKS[at + 1 :]
    assert verify(rest, chain.sign_anchor(KEY, "acme", head)) == chain.Verification(True, 7 - at)
    forgeries = [
        chain.sign_anchor(OTHER_KEY, "acme", head),
        chain.sign_anchor(KEY, "globex", head),
        Anchor(head, chain.sign_anchor(KEY, "acme", Head()).signature),
        Anchor(head, LINKS[at].signature),
    ]
    assert all("anchor" in verify(rest, forged).problem for forged in forgeries)
