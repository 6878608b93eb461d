"""The parts of `GovernedStore`."""
