"""Read spans from files, in any of the known formats."""
