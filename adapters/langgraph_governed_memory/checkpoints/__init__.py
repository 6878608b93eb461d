"""The parts of `GovernedCheckpointer`."""
