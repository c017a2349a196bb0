id: meta-llama/Llama-3.1-70B
gpus: 4  # 141 GB of weights in bfloat16: four cards of 48 GB or more, or model.gpus=2 on 80 GB cards
