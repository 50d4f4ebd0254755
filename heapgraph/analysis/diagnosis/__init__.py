"""The one judge of whether anything is wrong with a job's memory."""
