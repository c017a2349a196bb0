"""One module or folder per question: a cell in, work that yields result rows out."""
