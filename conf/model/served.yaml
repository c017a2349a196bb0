# A model that vLLM, SGLang or llama.cpp serves. Its API key is read from ICL_LAB_API_KEY.
id: served
gpus: 0
url: ???  # model=served: the server's address, ending in /v1
name: ???  # model=served: the name under which it lists the model
tokenizer: ???
concurrency: 8  # model=served: requests under way at once
timeout: 300  # model=served: seconds to wait for one reply
retries: 6  # model=served: further tries of a request, with pauses that double up to 30 seconds
