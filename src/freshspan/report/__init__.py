"""Play stored spans to the engine: to bound them, and to say where their bytes go."""
