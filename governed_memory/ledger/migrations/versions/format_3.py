"""Format 3."""

revision = "3"
down_revision = "2"


def upgrade() -> None:
    """The tables are those of format 2."""
