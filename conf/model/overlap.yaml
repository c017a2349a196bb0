# A learner with no pre-training: each query token votes with the labels of the demonstrations that hold it.
id: overlap
tokenizer: HuggingFaceTB/SmolLM2-135M  # hub id or folder; give that of the model you compare it with
gpus: 0
