# GRPO with the math verifier, small enough for a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: nlcl.tasks.arithmetic:sums
reward: math
max_new_tokens: 32
temperature: 0.8
steps: 20
prompts_per_step: 6
group_size: 8
learning_rate: 3.0e-4
kl_weight: 0
eval_limit: 200
