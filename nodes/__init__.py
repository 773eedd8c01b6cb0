"""The node, and the simulated fields and attackers that feed it."""
