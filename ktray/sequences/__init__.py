"""From a clean table to tensors: the vocabulary, histories, windows and batches."""
