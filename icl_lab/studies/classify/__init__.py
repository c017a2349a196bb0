"""`study=classify`: few-shot classification under a cipher, a label map and a method."""
