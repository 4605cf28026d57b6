"""The fast build: compiles the two halves apart, caches each, and links them."""
