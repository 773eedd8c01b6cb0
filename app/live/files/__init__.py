"""A party's folder, and what it keeps there."""
