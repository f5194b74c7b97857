"""What an action is worth with luck averaged out, and how far a policy may follow that."""
