"""Runs the agent on a node: through Fabric, the system's ssh, or locally."""
