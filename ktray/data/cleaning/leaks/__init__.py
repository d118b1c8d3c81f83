"""Find and remove what would give a log's answers away: copies, sorted ties and bundles."""
