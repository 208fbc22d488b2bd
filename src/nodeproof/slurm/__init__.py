"""The one Slurm client: which node a host is, what state it is in, its drains, and what a reconfigure would do."""
