"""The arrays, their kernels and the file format. Knows nothing of torch or of capture."""
