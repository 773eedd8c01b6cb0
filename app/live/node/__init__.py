"""A node's service, and how it gets readings from devices."""
