id: EleutherAI/gpt-j-6b
