"""What each library's names mean. The tables are plain data, so they apply to a saved file too."""
