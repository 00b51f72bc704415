# FSDP2 over two machines that share the output folder. slurm.sh passes each its rank and address.
rdzv_backend: static
distributed_type: FSDP
mixed_precision: "no" # the recipe's dtype decides
compute_environment: LOCAL_MACHINE
num_machines: 2
num_processes: 16
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_cpu_ram_efficient_loading: false # each process reads its own shards from the model's files
  fsdp_activation_checkpointing: false # the recipe's gradient_checkpointing decides
