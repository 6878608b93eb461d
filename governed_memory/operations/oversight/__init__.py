"""What reviewers and auditors decide and ask."""
