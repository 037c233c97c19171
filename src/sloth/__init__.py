"""Fine-tune BERT on sentences and sentence pairs."""

__version__ = "0.1.0"
