"""From a user's file to packed histories."""
