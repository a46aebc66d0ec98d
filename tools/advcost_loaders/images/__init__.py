"""Finding, reading and splitting labelled images."""
