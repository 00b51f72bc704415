# Shards weights, gradients and optimizer state.
distributed_type: DEEPSPEED
mixed_precision: "no" # the recipe's dtype decides
compute_environment: LOCAL_MACHINE
num_machines: 1
num_processes: 8
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: none
  offload_param_device: none
