"""What `cora bench` runs."""
