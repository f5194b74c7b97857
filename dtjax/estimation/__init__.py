"""What policies are worth, from the log alone, and which of them to ship."""
