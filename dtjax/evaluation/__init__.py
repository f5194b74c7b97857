"""The rollout step and its two drivers, the Actor, and statistics. Flax is not imported here."""
