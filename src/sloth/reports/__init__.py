"""Statistics and reports over run folders."""
