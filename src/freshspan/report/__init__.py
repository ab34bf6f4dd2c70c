"""Replay stored spans through the live code: to bound them, and to say where their bytes go."""
