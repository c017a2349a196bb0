# @package _global_
# Copy this file to conf/site/default.yaml, which git ignores and every launch reads.

# With these two lines SLURM is the default, and cluster=local runs in place.
defaults:
  - override /cluster: slurm

cluster:
  partition: gpu  # sbatch's --partition
  account: null  # sbatch's --account
  qos: null  # sbatch's --qos
  gpu_request: gres  # how the site takes GPU requests: gres | gpus_per_node | gpus
  gpu_type: null  # a kind of GPU, such as a100
  # gpus: 0  # GPUs per task. Left out, each model asks for what it needs; 0 runs on CPUs.
  tasks: 1  # ranks that share one cell's items, each with its own copy of the model
  cpus: 4  # CPUs per task
  memory_gb: 64  # memory per job; null leaves it to the site
  minutes: 120  # time per attempt: a job that runs out of it is requeued and resumes
  requeues: 20  # timeouts that one cell may have; preemptions do not count
  max_parallel: 32  # jobs of one array that run at once
  max_jobs: null  # where the site limits your queued jobs: pack a sweep into at most so many
  sbatch: {}  # any other option, such as {constraint: a100, mem-per-gpu: 40G, exclusive: true}
  setup: []  # shell lines run before each job, such as ["module load cuda", "export HF_HUB_OFFLINE=1"]
  wait: true  # false returns once the jobs are queued
