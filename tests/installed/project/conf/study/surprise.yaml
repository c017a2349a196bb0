_target_: surprise.Surprise
words: 5
