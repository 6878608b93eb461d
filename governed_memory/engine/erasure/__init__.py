"""Forgetting: on request, in two steps with a receipt, and by age."""
