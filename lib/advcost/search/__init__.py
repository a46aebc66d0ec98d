"""The search for the highest-cost decision that an attacker can force on each image."""
