"""From a user's file to a clean table of responses, split by student."""
