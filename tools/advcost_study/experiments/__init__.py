"""Evaluations that only one notebook needs."""
