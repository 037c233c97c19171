"""From files to tables to examples to packed batches."""
