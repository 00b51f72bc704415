# Every GPU holds the whole model. The fastest choice while it fits, as it does with LoRA.
distributed_type: MULTI_GPU
mixed_precision: "no" # the recipe's dtype decides
compute_environment: LOCAL_MACHINE
num_machines: 1
num_processes: 8
