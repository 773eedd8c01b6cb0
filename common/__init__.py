"""What every other folder may use: the error type, options, atomic files and array types."""
