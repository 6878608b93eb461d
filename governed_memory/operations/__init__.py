"""What each call does, along one path: identify, gate, change and audit in one transaction, emit the span."""
