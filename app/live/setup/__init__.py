"""Making, admitting, changing and upgrading parties and their broker."""
