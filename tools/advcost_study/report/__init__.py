"""What the notebooks share: parameters, scoring, tables, figures, claims and the runner."""
