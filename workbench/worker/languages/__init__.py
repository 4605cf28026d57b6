"""What is particular to one kernel language."""
