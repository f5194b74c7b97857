"""An ensemble that learns what follows a logged step. It judges policies, and guides none."""
