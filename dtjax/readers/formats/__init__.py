"""One thin reader per format. Each yields the `Part`s of a source, and interprets nothing."""
