"""The history features: what a student had done before each response, as numbers."""
