"""An exported chain: JSON Lines with a signed head, the anchor if there is one, and then the events."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain as joined
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from governed_memory.errors import FormatError, InvalidInput, StorageError
from governed_memory.kernel import chain
from governed_memory.kernel.chain import Anchor, Head, Link, Verification
from governed_memory.ledger.files import private_file
from governed_memory.operations.audit import statements
from governed_memory.operations.audit.statements import StatementSource, parsed

# Called with the events done, and the events in all.
Progress = Callable[[int, int], object]

FORMAT = 1
_PROGRESS_STEP = 1_000
_EVENT_FIELDS = {"kind": str, "seq": int, "body": str, "signature": str}
_ANCHOR_FIELDS = {"kind": str, "tenant": str, "seq": int, "hash": str, "signature": str}


def write_export(path: Path, head: Mapping[str, Any], anchor: Anchor | None, links: Iterable[Link]) -> None:
    """The file gets its name only once it is whole. It is ASCII, which no code page changes."""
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
    key = statements.checked_public_key(public_key)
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
            if not statements.is_signed(key, end):
                problem = "The file's head was not signed by this key: it was edited, or the key is wrong."
                return Verification(False, 0, None, problem)
            if end["format"] != FORMAT:
                raise FormatError(f"{path} was exported by a newer release. Upgrade governed-memory.")
            tenant, last = end["tenant"], Head(int(end["seq"]), end["hash"])
            kept = statements.kept_head(head, key, tenant)
            second = next(lines, None)
            anchor = _anchor(second or {}, tenant)
            links = map(_link, lines if anchor or second is None else joined([second], lines))
            return chain.verify(key, tenant, reported(links, anchor, last, progress), last, anchor, kept)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def checked_path(file: object) -> Path:
    if not isinstance(file, str | os.PathLike) or "\0" in str(file):
        raise InvalidInput("file must be a path.")
    return Path(file)


def reported(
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
    limit = statements.MAX_DOCUMENT_SIZE
    for number in count(1):
        if not (line := text.readline(limit + 1)):
            return
        if len(line) > limit:
            raise InvalidInput(f"Line {number} of {path} is over the limit of {limit:,} characters.")
        if not line.isspace():
            yield parsed(line)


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
    """None unless the line has exactly these fields: any other would be there unsigned."""
    if line.get("kind") != kind or {name: type(value) for name, value in line.items()} != fields:
        return None
    try:
        return bytes.fromhex(line["signature"])
    except ValueError:
        return None
