"""Whose conversation a span belongs to, and which compaction marks reach it."""
