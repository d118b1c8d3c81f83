"""From the ids, times and values that a program passes to the tensors of an export."""
