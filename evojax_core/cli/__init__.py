"""The `evojax-core` command."""
