"""A saved model for other runtimes. Each export is run as its README says, and compared with the original."""
