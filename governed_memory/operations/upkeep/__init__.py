"""Work on the whole ledger, by whoever holds the master key."""
