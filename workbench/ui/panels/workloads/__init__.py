"""The pages of the Workloads panel."""
