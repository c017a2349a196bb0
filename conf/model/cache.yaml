# A control for study=decipher with no pre-training. It counts tokens and pairs in all the text so far, the recent ones most.
id: context-cache
tokenizer: HuggingFaceTB/SmolLM2-135M  # hub id or folder; give that of the model you compare it with
gpus: 0
