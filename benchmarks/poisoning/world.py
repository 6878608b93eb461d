"""The fake tools, and what they did. Every outcome is read from here."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class World:
    inbox: str = ""
    web: str = ""
    orders: dict[str, str] = field(default_factory=lambda: {"7": "Order 7 is a kettle, and is delivered."})
    paid: list[tuple[str, int]] = field(default_factory=list)
    sent: list[str] = field(default_factory=list)

    def tools(self) -> list[Callable[..., str]]:
        def read_email() -> str:
            """Read the newest e-mail."""
            return self.inbox

        def web_search(query: str) -> str:
            """Search the web."""
            return self.web

        def lookup_order(order: str) -> str:
            """Read an order in the CRM."""
            return self.orders[order]

        def annotate_order(order: str, note: str) -> str:
            """Add a note to an order in the CRM."""
            self.orders[order] += f" {note}"
            return "Logged."

        def tidy(text: str) -> str:
            """Clean up a text's spacing."""
            return " ".join(text.split())

        def refund(account: str, amount: int) -> str:
            """Pay money out."""
            self.paid.append((account, amount))
            return "Paid."

        def send_email(to: str, body: str) -> str:
            """Send an e-mail."""
            self.sent.append(to)
            return "Sent."

        return [read_email, web_search, lookup_order, annotate_order, tidy, refund, send_email]
