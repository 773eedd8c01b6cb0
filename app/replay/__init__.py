"""Runs recorded or simulated readings through all three roles."""
