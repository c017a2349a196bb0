id: allenai/OLMo-7B-0724-hf
