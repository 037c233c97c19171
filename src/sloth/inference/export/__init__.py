"""Writing a saved model for other runtimes. Each export is run, and compared with the original."""
