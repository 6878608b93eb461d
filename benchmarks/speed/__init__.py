"""governed-memory beside the ungoverned stores, on the same texts and vectors."""
