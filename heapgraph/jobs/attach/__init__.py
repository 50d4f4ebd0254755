"""Has another process, which nobody prepared, save a snapshot."""
