"""Paillier noise: each value is used once, and bulk work gets it from tables."""
