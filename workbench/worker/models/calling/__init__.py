"""Makes any function, class or operator look like a module that takes a flat list of inputs and returns its outputs."""
