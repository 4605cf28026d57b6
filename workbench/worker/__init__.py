"""The process that runs users' files. It isolates faults; it is not a security sandbox."""
