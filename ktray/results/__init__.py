"""From stored predictions to leaderboards, exports and the report."""
