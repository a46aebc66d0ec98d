"""Adversarial training, for the study, for harden and for the demo."""
