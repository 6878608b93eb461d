"""What each call does: load what a gate needs, ask it, and hand its effects and the event to the ledger."""
