"""Files that only their owner can read, and that survive a crash."""

import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """Write a file with mode 0600. It takes its name, replacing any other, once it is whole and on disk."""
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with draft.open("wb") as file:
            yield file
        sync(draft)
        draft.replace(path)
    sync(path.parent)


def make_private(file: Path | int) -> None:
    """Close a regular file, given by path or descriptor, to other users. Anything else is left alone."""
    mode = os.stat(file).st_mode  # noqa: PTH116
    if stat.S_ISREG(mode) and is_exposed(mode):
        os.chmod(file, stat.S_IMODE(mode) & ~_outsiders(mode))  # noqa: PTH101


def is_exposed(mode: int) -> bool:
    return os.name != "nt" and bool(mode & _outsiders(mode))


def _outsiders(mode: int) -> int:
    # A group that may write was given the file on purpose, as by Kubernetes' fsGroup.
    return stat.S_IRWXO if mode & stat.S_IWGRP else stat.S_IRWXO | stat.S_IRWXG


def keep_out_of_git(folder: Path, patterns: Sequence[str]) -> None:
    """Add to the folder's .gitignore those of the patterns that it lacks."""
    path = folder / ".gitignore"
    present = path.read_bytes().splitlines() if path.exists() else []
    if missing := [pattern.encode() for pattern in patterns if pattern.encode() not in present]:
        with path.open("ab") as file:
            file.write(b"\n".join([b"", b"# governed-memory", *missing, b""]))


def sync(path: Path) -> None:
    """Put a file's contents, or a folder's names, on disk. Not for the ledger: closing it drops its locks."""
    is_folder = path.is_dir()
    # Windows cannot open a folder.
    if is_folder and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
