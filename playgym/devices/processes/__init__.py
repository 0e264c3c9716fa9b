"""Child processes: executables, environment variables, supervision and cleanup."""
