"""The audit of a user's own model, harden, compare, and the `advcost` command."""
