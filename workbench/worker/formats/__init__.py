"""What runs a problem in someone else's format: its inputs, its way of calling, and its own test."""
