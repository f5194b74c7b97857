"""The pure update, and the loop around it that logs, saves and resumes."""
