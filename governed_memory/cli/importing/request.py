"""What the command line asks to have imported, and how."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Request:
    """`user` is --user, who owns whatever has no field for an owner. No `purposes` means any."""

    source: str
    audience: str
    purposes: tuple[str, ...]
    dry_run: bool
    restore: bool
    user: str | None
    text_field: str | None
    user_field: str | None
    user_namespaces: tuple[str, ...]
    namespace: tuple[str, ...]
    collection: str | None
    encoding: str | None
    date_format: str | None
