"""Built-in behaviours, and logging them as data sets."""
