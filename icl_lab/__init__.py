"""Measure how much a language model really learns in context."""
