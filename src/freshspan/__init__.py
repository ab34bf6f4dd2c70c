"""Export each message of an agent's history once, and restore any prompt exactly."""
