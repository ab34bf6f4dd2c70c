"""Write calls and conversations out, for people and for other tools."""
