"""What is known about a piece of text, and how that knowledge combines. Joins only ever restrict."""

from dataclasses import dataclass, field
from enum import StrEnum

ANY = "*"
ANY_PURPOSE = frozenset({ANY})
REVIEWED = "reviewed"


class Trust(StrEnum):
    TRUSTED = "trusted"
    UNVERIFIED = "unverified"
    UNTRUSTED = "untrusted"

    @property
    def rank(self) -> int:
        """Higher is more trusted. The members themselves compare as strings."""
        return _RANKS[self]


_RANKS = {Trust.UNTRUSTED: 0, Trust.UNVERIFIED: 1, Trust.TRUSTED: 2}


class Status(StrEnum):
    ACTIVE = "active"
    HELD = "held"
    SUPERSEDED = "superseded"
    RETRACTED = "retracted"
    REJECTED = "rejected"
    LAPSED = "lapsed"
    PURGED = "purged"
    # These two are never stored: they lie over a stored status for as long as their cause lasts.
    QUARANTINED = "quarantined"
    EXPIRED = "expired"


LIVE = frozenset({Status.ACTIVE, Status.HELD})
ONCE_CURRENT = frozenset({Status.ACTIVE, Status.SUPERSEDED, Status.RETRACTED})


@dataclass(frozen=True)
class Label:
    """Trust is not stored: the policy derives it from `origins`, so correcting the policy heals labels."""

    origins: frozenset[str] = frozenset()
    purposes: frozenset[str] = ANY_PURPOSE
    sensitivity: frozenset[str] = frozenset()
    flagged: bool = False

    def join(self, other: "Label") -> "Label":
        if ANY in self.purposes or ANY in other.purposes:
            purposes = other.purposes if ANY in self.purposes else self.purposes
        else:
            purposes = self.purposes & other.purposes
        return Label(
            self.origins | other.origins,
            purposes,
            self.sensitivity | other.sensitivity,
            self.flagged or other.flagged,
        )


@dataclass(frozen=True)
class RatedLabel(Label):
    """A label with the trust that it had under the policy in force when it was returned."""

    trust: Trust = field(kw_only=True)


@dataclass(frozen=True)
class Standing:
    """All that the gates know of a stored record. Many records share one."""

    label: Label
    status: Status = Status.ACTIVE
    endorsed: bool = False
    quarantines: frozenset[str] = frozenset()

    @property
    def inherited(self) -> Label:
        """The label that a reader takes on, and that trust is judged by."""
        if self.endorsed:
            return Label(frozenset({REVIEWED}), self.label.purposes, self.label.sensitivity)
        return self.label


@dataclass(frozen=True)
class Taint:
    """All that a conversation has seen: its label, the spaces it came from, the quarantines it touches."""

    label: Label = Label()
    audiences: frozenset[str] = frozenset()
    quarantines: frozenset[str] = frozenset()

    @classmethod
    def from_record(cls, standing: Standing, audience: str) -> "Taint":
        return cls(standing.inherited, frozenset({audience}), standing.quarantines)

    def join(self, other: "Taint") -> "Taint":
        return Taint(
            self.label.join(other.label),
            self.audiences | other.audiences,
            self.quarantines | other.quarantines,
        )
