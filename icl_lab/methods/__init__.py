"""Ways for a model to get its demonstrations: prompts in, answers out."""
