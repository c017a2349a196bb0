# A control for study=decipher with no pre-training. It counts how often each token occurs in the context.
id: context-unigram
tokenizer: HuggingFaceTB/SmolLM2-135M  # hub id or folder; give that of the model you compare it with
gpus: 0
