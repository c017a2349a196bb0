# @package _global_
# The cells run as a SLURM job array. Put your site's values in conf/site/default.yaml.
defaults:
  - override /hydra/launcher: submitit_slurm

cluster:
  name: slurm

hydra:
  launcher:  # the GPU request is added from cluster.gpus, unless one is made here
    submitit_folder: ${hydra.sweep.dir}/%j
    partition: ${cluster.partition}
    account: ${cluster.account}
    qos: ${cluster.qos}
    tasks_per_node: ${cluster.tasks}
    cpus_per_task: ${cluster.cpus}
    mem_gb: ${cluster.memory_gb}
    timeout_min: ${cluster.minutes}
    max_num_timeout: ${cluster.requeues}
    array_parallelism: ${cluster.max_parallel}
    signal_delay_s: 60
    stderr_to_stdout: true
