# A control for study=decipher with no pre-training. It counts which tokens came within eight places after which in the context.
id: context-skipgram
tokenizer: HuggingFaceTB/SmolLM2-135M  # hub id or folder; give that of the model you compare it with
gpus: 0
