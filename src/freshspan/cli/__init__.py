"""The `freshspan` command. `import freshspan` never loads this package."""

import click


@click.group()
@click.version_option(package_name="freshspan")
def main() -> None:
    """Shrink agent traces, and get any prompt back."""
