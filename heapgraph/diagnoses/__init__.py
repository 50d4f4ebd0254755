"""`diagnose()`: gathers the evidence on a job, and has `analysis/diagnosis` judge it."""
