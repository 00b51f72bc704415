# Shards weights, gradients and optimizer state with PyTorch alone.
distributed_type: FSDP
mixed_precision: "no" # the recipe's dtype decides
compute_environment: LOCAL_MACHINE
num_machines: 1
num_processes: 8
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_cpu_ram_efficient_loading: false # each process reads its own shards from the model's files
  fsdp_activation_checkpointing: false # the recipe's gradient_checkpointing decides
