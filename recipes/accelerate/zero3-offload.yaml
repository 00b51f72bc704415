# ZeRO-3 with the shards in host memory. The slowest, and the smallest on the GPU.
distributed_type: DEEPSPEED
mixed_precision: "no" # the recipe's dtype decides
compute_environment: LOCAL_MACHINE
num_machines: 1
num_processes: 8
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: cpu
  offload_param_device: cpu
