"""The study: its configuration, records, training, evaluation and notebook runtime."""
