"""`study=regression`: a transformer trained from scratch to fit functions from examples."""
