"""All that freshspan knows of particular frameworks, as tables."""
