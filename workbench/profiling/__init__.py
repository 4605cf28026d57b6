"""Works out why a kernel is slow, from its hardware counters or its machine code. It runs nothing."""
