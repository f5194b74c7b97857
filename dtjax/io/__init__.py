"""Data readers, run folders, export and import."""
