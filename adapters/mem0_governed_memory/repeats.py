"""As in Mem0, an extracted fact is stored once, whatever its metadata. Here a lesser copy does not count."""

from collections.abc import Iterable
from datetime import datetime

from governed_memory import Record, Trust
from governed_memory.types import RatedLabel
from mem0_governed_memory.records import hash_of


def known_hashes(copies: Iterable[Record], label: RatedLabel, expires: datetime | None) -> set[str]:
    """Those of the copies that a write with this label and expiry would not improve on."""
    return {
        hash_of(copy.text)
        for copy in copies
        if (copy.label.trust is Trust.TRUSTED or copy.label.origins <= label.origins)
        and ("*" in copy.label.purposes or copy.label.purposes >= label.purposes)
        and (copy.expires is None or (expires is not None and copy.expires >= expires))
    }
