"""Signed JSON documents, which anyone can check with the public key: heads, attestations, receipts."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from governed_memory.errors import InvalidInput
from governed_memory.kernel import chain
from governed_memory.kernel.chain import Head

StatementSource = Mapping[str, Any] | str | os.PathLike[str]

# An event names every record that its read returned, so this is room for three million of them.
MAX_DOCUMENT_SIZE = 128 * 2**20
_KINDS_WITH_A_HEAD = ("head", "attestation")


def verify_statement(statement: StatementSource, public_key: str) -> bool:
    """Whether this key signed the document, given as a dict or a JSON file's path. It needs no memory.

    Check its `kind` and `tenant` yourself: one key signs for all the tenants of a memory.
    """
    return is_signed(checked_public_key(public_key), load_statement(statement))


def signed(key: Ed25519PrivateKey, kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"kind": kind, **fields, "signature": chain.sign_statement(key, kind, fields)}


def is_signed(key: Ed25519PublicKey, statement: Mapping[str, Any]) -> bool:
    fields = dict(statement)
    kind, signature = fields.pop("kind", None), fields.pop("signature", None)
    if not (isinstance(kind, str) and isinstance(signature, str)):
        return False
    return chain.statement_is_signed(key, kind, fields, signature)


def checked_public_key(value: object) -> Ed25519PublicKey:
    try:
        return Ed25519PublicKey.from_public_bytes(bytes.fromhex(value if isinstance(value, str) else ""))
    except ValueError:
        raise InvalidInput(
            "public_key must be the 64 hex digits that `audit public-key` prints (in a file, UTF-8)."
        ) from None


def kept_head(source: StatementSource | None, key: Ed25519PublicKey, tenant: str) -> Head | None:
    """The place that a head kept elsewhere names."""
    if source is None:
        return None
    statement = load_statement(source)
    if statement["kind"] not in _KINDS_WITH_A_HEAD:
        raise InvalidInput("head must be what `governed-memory audit head` printed, or an attestation.")
    if not is_signed(key, statement):
        raise InvalidInput("The kept head was not signed by this key: it was edited, or is another memory's.")
    if statement["tenant"] != tenant:
        raise InvalidInput("The kept head is another tenant's than this chain.")
    return Head(int(statement["seq"]), statement["hash"])


def load_statement(source: StatementSource) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        what, statement = "The statement", source
    elif isinstance(source, str | os.PathLike):
        what, statement = str(source), parsed(_read(Path(source)))
    else:
        raise InvalidInput(f"A statement is a dict or a JSON file's path, not {type(source).__name__}.")
    if not {"kind", "signature"} <= statement.keys():
        raise InvalidInput(f'{what} is not one JSON object with a "kind", a "signature" and no key twice.')
    return statement


def parsed(text: str | bytes) -> dict[str, Any]:
    """Empty unless it is a JSON object."""
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """With a key given twice, the value that was checked might not be the one that a reader sees."""
    document = dict(pairs)
    if len(document) < len(pairs):
        raise ValueError("A key is repeated.")
    return document


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_SIZE + 1)
    except OSError as error:
        # Not the name: a caller may have passed the document's own text for it.
        raise InvalidInput(
            f"The statement's file cannot be read: {error.strerror}. Check the path."
        ) from None
    if len(content) > MAX_DOCUMENT_SIZE:
        raise InvalidInput(f"{path} is over the limit of {MAX_DOCUMENT_SIZE:,} bytes for a statement.")
    return content
