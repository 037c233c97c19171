"""Models to and from disk and the hub."""
