"""Demonstration sampling, ciphers and label maps: examples in, token ids out."""
