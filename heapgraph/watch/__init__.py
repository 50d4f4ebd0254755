"""Reports reference cycles as the collector frees them."""
