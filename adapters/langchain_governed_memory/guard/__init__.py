"""The guard: it observes what tools return, and authorises privileged ones before they run."""
