"""What to say of a key of TRL's `GRPOConfig` or `GRPOTrainer`. Those that a recipe shares are not here."""

COUNTERPARTS = {  # a recipe's key, and TRL's keys for the same thing
    "model": "model_name_or_path",
    "revision": "model_revision",
    "tokenizer": "processing_class",
    "prompts": "train_dataset dataset_name",
    "eval_prompts": "eval_dataset",
    "reward": "reward_funcs",
    "reward.weight": "reward_weights",
    "task": "environment_factory",
    "output": "output_dir",
    "steps": "max_steps",
    "epochs": "num_train_epochs",
    "iterations": "num_iterations",
    "clip_high": "epsilon_high",
    "mask_truncated": "mask_truncated_completions",
    "eval_every": "eval_steps",
    "max_tool_calls": "max_tool_calling_iterations",
    "group_size": "num_generations",
    "prompts_per_step": "generation_batch_size gradient_accumulation_steps steps_per_generation",
    "micro_batch_tokens": "per_device_train_batch_size auto_find_batch_size",
    "max_new_tokens": "max_completion_length",
    "schedule": "lr_scheduler_type",
    "kl_weight": "beta",
    "clip": "epsilon",
    "loss": "loss_type",
    "advantage": "scale_rewards",
    "lora_rank": "peft_config use_peft lora_r",
    "quantize": "load_in_4bit quantization_config",
    "lora_targets": "lora_target_modules",
    "dtype": "bf16 fp16 bf16_full_eval fp16_full_eval",
    "gradient_checkpointing": "activation_checkpointing",
    "seed": "data_seed",
    "evaluate": "do_eval eval_strategy eval_on_start",
    "eval_samples": "num_generations_eval",
    "save_every": "save_steps save_strategy",
    "keep_checkpoints": "save_total_limit",
    "keep_samples": "log_completions",
    "trackers": "report_to",
    "vllm": "use_vllm",
    "vllm.mode": "vllm_mode",
    "vllm.url": "vllm_server_base_url vllm_server_host vllm_server_port",
    "vllm.memory_share": "vllm_gpu_memory_utilization",
    "vllm.context": "vllm_max_model_length",
}

WITHOUT_COUNTERPART = {  # what happens here, and TRL's keys
    "for ratios of whole sequences, set 'loss' to gspo": "importance_sampling_level",
    "sampling is set by 'temperature', 'top_k' and 'top_p'": "min_p repetition_penalty generation_kwargs",
    "the optimiser is Adam with fixed betas and epsilon": """
        optim optim_args optim_target_modules adam_beta1 adam_beta2 adam_epsilon""",
    "the learning rate follows 'schedule' and 'warmup_steps' alone": "lr_scheduler_kwargs",
    "the objective is set by 'loss', 'clip', 'advantage' and 'kl_weight'": """
        delta sapo_temperature_neg sapo_temperature_pos vespo_k_pos vespo_lambda_pos vespo_k_neg
        vespo_lambda_neg multi_objective_aggregation
        top_entropy_quantile entropy_coef use_adaptive_entropy entropy_coef_min entropy_coef_max
        entropy_coef_delta entropy_target off_policy_mask_threshold use_bias_correction_kl
        router_aux_loss_coef label_smoothing_factor average_tokens_across_devices neftune_noise_alpha""",
    "the ratio is always to the sampler, which corrects for vLLM too": """
        vllm_importance_sampling_correction vllm_importance_sampling_mode vllm_importance_sampling_clip_max
        vllm_importance_sampling_clip_min vllm_importance_sampling_cap""",
    "the reference model is fixed": "sync_ref_model ref_model_mixup_alpha ref_model_sync_steps",
    "dropout is always off": "disable_dropout",
    "a run resumes when its command is run again": """
        resume_from_checkpoint ignore_data_skip restore_callback_states_from_checkpoint save_only_model
        save_on_each_node enable_jit_checkpoint""",
    "a run is certified after training, and keeps its last weights": """
        eval_delay per_device_eval_batch_size prediction_loss_only eval_do_concat_batches
        eval_use_gather_object eval_accumulation_steps include_for_metrics batch_eval_metrics
        load_best_model_at_end metric_for_best_model greater_is_better do_train do_predict""",
    "every step is logged to the run's folder": """
        logging_strategy logging_steps logging_first_step log_on_each_node logging_nan_inf_filter log_level
        log_level_replica include_num_input_tokens_seen disable_tqdm run_name project trackio_space_id
        trackio_bucket_id trackio_static_space_id log_multimodal num_completions_to_print log_unique_prompts
        log_completions_hub_repo debug skip_memory_metrics""",
    "nlcl export writes a folder to upload": """
        push_to_hub hub_token hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision""",
    "devices and sharding are set in the config of accelerate launch": """
        use_cpu accelerator_config parallelism_config fsdp fsdp_config deepspeed local_rank ddp_backend
        ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_timeout
        ds3_gather_for_generation""",
    "prompts are shuffled by 'seed', and keep all their columns": """
        shuffle_dataset remove_unused_columns label_names train_sampling_strategy length_column_name
        dataloader_drop_last dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers
        dataloader_prefetch_factor dataloader_multiprocessing_context dataloader_in_order""",
    "for a model that needs options or its own code, load it in Python and pass it as 'model'": """
        model_init_kwargs trust_remote_code""",
    "vLLM is set by the keys under 'vllm' alone": """
        vllm_model_impl vllm_enable_sleep_mode vllm_structured_outputs_regex vllm_server_timeout
        vllm_group_port vllm_tensor_parallel_size""",
    "nlcl chooses how to run the model": """
        tf32 activation_checkpointing_kwargs gradient_checkpointing_kwargs torch_compile torch_compile_backend
        torch_compile_mode use_liger_kernel liger_kernel_config use_cache torch_empty_cache_steps
        full_determinism cast_lm_head_to_fp32 pad_to_multiple_of cache_implementation use_transformers_paged
        use_transformers_continuous_batching transformers_continuous_batching_config""",
}

TRL_KEYS = {
    key: f"it is TRL's, and its counterpart here is '{ours}'"
    for ours, keys in COUNTERPARTS.items()
    for key in keys.split()
} | {
    key: f"it is TRL's, and has no counterpart here: {instead}"
    for instead, keys in WITHOUT_COUNTERPART.items()
    for key in keys.split()
}
