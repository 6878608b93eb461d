"""Signed statements and exported chains, which anyone can check with the public key alone."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain as joined
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from governed_memory.errors import FormatError, InvalidInput, StorageError
from governed_memory.kernel import chain
from governed_memory.kernel.chain import Anchor, Head, Link, Verification
from governed_memory.ledger.folder import private_file

StatementSource = Mapping[str, Any] | str | os.PathLike[str]
# An event names every record that its read returned, so this is room for three million of them.
MAX_DOCUMENT_SIZE = 128 * 2**20
_KINDS_WITH_A_HEAD = ("head", "attestation")
# Called with the events done, and the events in all.
Progress = Callable[[int, int], object]
FORMAT = 1
_PROGRESS_STEP = 1_000
_EVENT_FIELDS = {"kind": str, "seq": int, "body": str, "signature": str}
_ANCHOR_FIELDS = {"kind": str, "tenant": str, "seq": int, "hash": str, "signature": str}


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
    """Check a signed head that was kept elsewhere, and return its sequence number and hash."""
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
        what, statement = str(source), _parse_object(_read(Path(source)))
    else:
        raise InvalidInput(f"A statement is a dict or a JSON file's path, not {type(source).__name__}.")
    if not {"kind", "signature"} <= statement.keys():
        raise InvalidInput(f'{what} is not one JSON object with a "kind", a "signature" and no key twice.')
    return statement


def _parse_object(text: str | bytes) -> dict[str, Any]:
    """Parse a JSON object. Anything else gives an empty one."""
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key: the value that was checked might not be the one that a reader sees."""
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


def write_export(path: Path, head: Mapping[str, Any], anchor: Anchor | None, links: Iterable[Link]) -> None:
    """Write an export, which gets its name only once it is whole. It is ASCII, so no code page alters it."""
    opening = [head]
    if anchor:
        place = {"tenant": head["tenant"], **anchor.head._asdict()}
        opening.append({"kind": "anchor", **place, "signature": anchor.signature.hex()})
    events = (
        {"kind": "event", "seq": seq, "body": body.decode(errors="replace"), "signature": signature.hex()}
        for seq, body, signature in links
    )
    try:
        with private_file(path) as file:
            for line in joined(opening, events):
                file.write(f"{json.dumps(line, separators=(',', ':'))}\n".encode("ascii"))
    except OSError as error:
        raise StorageError(f"{path} cannot be written: {error.strerror}.") from error


def verify_audit(
    file: str | os.PathLike[str],
    public_key: str,
    *,
    head: StatementSource | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Check an exported chain, in constant memory, with no database and no secret.

    Args:
        public_key: In hex, and from somewhere you trust: a forger can sign a whole file with another key.
        head: A head kept elsewhere, as a dict or a file's path. The chain must pass through it.
    """
    key = checked_public_key(public_key)
    path = checked_path(file)
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as text:
            lines = _documents(text, path)
            end = next(lines, {})
            if end.get("kind") != "head":
                raise InvalidInput(
                    f"{path} does not begin with a head, so it is not from `audit export`, or is not UTF-8. "
                    "For an attestation or a receipt, use `audit verify-statement`."
                )
            if not is_signed(key, end):
                problem = "The file's head was not signed by this key: it was edited, or the key is wrong."
                return Verification(False, 0, None, problem)
            if end["format"] != FORMAT:
                raise FormatError(f"{path} was exported by a newer release. Upgrade governed-memory.")
            tenant, last = end["tenant"], Head(int(end["seq"]), end["hash"])
            kept = kept_head(head, key, tenant)
            second = next(lines, None)
            anchor = _anchor(second or {}, tenant)
            links = map(_link, lines if anchor or second is None else joined([second], lines))
            return chain.verify(key, tenant, with_progress(links, anchor, last, progress), last, anchor, kept)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def checked_path(file: object) -> Path:
    if not isinstance(file, str | os.PathLike) or "\0" in str(file):
        raise InvalidInput("file must be a path.")
    return Path(file)


def with_progress(
    links: Iterable[Link], anchor: Anchor | None, end: Head, progress: Progress | None
) -> Iterator[Link]:
    done = 0
    for done, link in enumerate(links, 1):
        if progress and done % _PROGRESS_STEP == 1:
            progress(done - 1, end.seq - (anchor.head.seq if anchor else 0))
        yield link
    if progress:
        progress(done, done)


def _documents(text: TextIO, path: Path) -> Iterator[dict[str, Any]]:
    limit = MAX_DOCUMENT_SIZE
    for number in count(1):
        if not (line := text.readline(limit + 1)):
            return
        if len(line) > limit:
            raise InvalidInput(f"Line {number} of {path} is over the limit of {limit:,} characters.")
        if not line.isspace():
            yield _parse_object(line)


def _anchor(line: Mapping[str, Any], tenant: str) -> Anchor | None:
    signature = _signature(line, "anchor", _ANCHOR_FIELDS)
    if signature is None or line["tenant"] != tenant:
        return None
    return Anchor(Head(line["seq"], line["hash"]), signature)


def _link(line: Mapping[str, Any]) -> Link:
    signature = _signature(line, "event", _EVENT_FIELDS)
    if signature is None:
        return chain.UNREADABLE
    return Link(line["seq"], line["body"].encode(errors="surrogatepass"), signature)


def _signature(line: Mapping[str, Any], kind: str, fields: Mapping[str, type]) -> bytes | None:
    """The line's signature, or None unless it has exactly these fields: any other would be unsigned."""
    if line.get("kind") != kind or {name: type(value) for name, value in line.items()} != fields:
        return None
    try:
        return bytes.fromhex(line["signature"])
    except ValueError:
        return None
