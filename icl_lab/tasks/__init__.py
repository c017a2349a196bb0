"""Data sets in, typed examples out."""
