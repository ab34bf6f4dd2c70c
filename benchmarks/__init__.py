"""What tracing costs with and without freshspan. Run `python -m benchmarks --help`."""
