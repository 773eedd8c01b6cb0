"""Paillier's randomisers: each is used once, and bulk work gets them from tables."""
