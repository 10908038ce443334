"""The host side: `run`, `sweep`, their results, and how work is laid out on a device."""
