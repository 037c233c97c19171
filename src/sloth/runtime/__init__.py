"""The parts of prediction that need no torch, and import nothing else of sloth's."""
