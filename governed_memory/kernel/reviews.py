"""Reviews: their kinds and states, and what asking again or approving one does."""

from enum import StrEnum


class ReviewKind(StrEnum):
    WRITE = "write"
    DELETE = "delete"
    PURGE = "purge"
    ACTION = "action"


class ReviewStatus(StrEnum):
    OPEN = "open"
    APPROVED = "approved"
    SPENT = "spent"
    REJECTED = "rejected"
    LAPSED = "lapsed"
