id: HuggingFaceTB/SmolLM2-135M
