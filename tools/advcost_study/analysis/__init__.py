"""Statistics on per-image costs. They need no torch."""
