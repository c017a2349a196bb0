id: openai-community/gpt2-xl
