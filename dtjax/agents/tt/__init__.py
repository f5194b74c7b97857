"""The Trajectory Transformer: a world model, and the policy that plans with it."""
