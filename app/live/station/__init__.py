"""The station's service, and where its results go."""
