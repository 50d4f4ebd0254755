"""Finds the buffers of tensors and arrays, and turns them into storage nodes."""
