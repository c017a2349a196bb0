# A control for study=decipher with no pre-training. As skipgram, but it looks up each of the last four tokens.
id: context-trigger
tokenizer: HuggingFaceTB/SmolLM2-135M  # hub id or folder; give that of the model you compare it with
gpus: 0
