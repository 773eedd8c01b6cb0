"""Private, tamper-resilient sensor aggregation."""
