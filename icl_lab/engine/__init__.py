"""Model loading, scoring and generation: token ids in, numbers out."""
