"""`demo`: one file for each story, each run on a temporary memory."""
