id: google/gemma-2-9b
