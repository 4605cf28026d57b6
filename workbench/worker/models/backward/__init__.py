"""The backward pass: which gradients are wanted, how they are taken, and whether a candidate has one of its own."""
