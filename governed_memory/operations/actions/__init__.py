"""What a conversation takes in from outside, and what it may then do."""
