"""A scripted agent conversation, traced with and without freshspan. No I/O."""
