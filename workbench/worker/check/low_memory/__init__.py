"""The ways in which a check goes on at full size after it has run out of memory."""
