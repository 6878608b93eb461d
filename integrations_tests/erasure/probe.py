"""What someone with the master key and a copy of the files can recover. It uses none of the product's code.

AES-GCM is counter mode with a tag. Skipping the tag, a key opens a ciphertext wherever either was found,
with no need to know the row that it belongs to.
"""

import hashlib
import json
import re
import subprocess
import zlib
from contextlib import suppress

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

NONCE, BLOCK, KEY = 12, 16, 32


def files_in(folder):
    """Read by another process, since closing a file would drop this one's locks on it."""
    return subprocess.check_output(["cat", *filter(lambda path: path.is_file(), folder.rglob("*"))])


def cells(tables):
    return [cell for rows in tables.values() for row in rows for cell in row if cell is not None]


def as_bytes(tables):
    return b"\n".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells(tables))


def ciphertexts(tables):
    return [cell for cell in cells(tables) if isinstance(cell, bytes) and len(cell) > NONCE + BLOCK]


def keys_in(raw, master):
    """Every key that is wrapped anywhere in these bytes."""
    derived = HKDF(SHA256(), KEY + 4, None, b"governed-memory master").derive(master.encode())
    starts = [found.end() for found in re.finditer(re.escape(derived[KEY:]), raw)]
    plain = Opener(raw[start : start + NONCE + KEY] for start in starts).open(derived[:KEY])
    return {plain[at : at + KEY] for at in range(0, len(plain), KEY)}


def keyed_hashes(keys, *parts):
    """What the ledger would file these under, whichever of the keys it hashes with."""
    return {hashlib.blake2b(json.dumps(parts).encode(), key=key, digest_size=16).hexdigest() for key in keys}


class Opener:
    """Decrypts many ciphertexts at once, with a key that may be right for any or none of them."""

    def __init__(self, sealed):
        counters, bodies = [], []
        for each in sealed:
            blocks = -(-(len(each) - NONCE) // BLOCK)
            counters += [each[:NONCE] + (2 + block).to_bytes(4) for block in range(blocks)]
            bodies.append(each[NONCE:].ljust(blocks * BLOCK, b"\0"))
        self._counters, self._bodies = b"".join(counters), np.frombuffer(b"".join(bodies), np.uint8)

    def open(self, key):
        stream = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(self._counters)
        return (self._bodies ^ np.frombuffer(stream, np.uint8)).tobytes()


def inflated(plain):
    """Long checkpoints are compressed."""
    for header in re.finditer(b"\x78\x01", plain):
        with suppress(zlib.error):
            yield zlib.decompressobj().decompress(memoryview(plain)[header.start() :])


def recovered(keys, sealed, secrets):
    """For each secret that can be read, the keys that reveal it."""
    opener, found = Opener(sealed), {}
    for key in keys:
        plain = opener.open(key)
        plain += b"".join(inflated(plain))
        for secret in secrets:
            if secret in plain:
                found.setdefault(secret, set()).add(key)
    return found
