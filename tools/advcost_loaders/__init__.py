"""Readers for a user's tables, images, datasets and models."""
