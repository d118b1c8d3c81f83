"""From rows as they were stored to one sorted row for each response."""
