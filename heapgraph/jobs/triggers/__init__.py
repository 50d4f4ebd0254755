"""The events that save a snapshot: an out-of-memory error, a signal, a timer or a threshold."""
