"""The pages of the Correctness panel."""
