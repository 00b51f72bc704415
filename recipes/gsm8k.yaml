# GRPO on grade-school word problems, for one GPU or more.
model: Qwen/Qwen2.5-1.5B-Instruct
prompts:
  path: openai/gsm8k
  config: main
  template: "{question}\nWork step by step, one step a line, and put the final answer in \\boxed{}."
reward: math
max_new_tokens: 512
steps: 300
prompts_per_step: 32
group_size: 8
learning_rate: 1.0e-5
kl_weight: 0 # a verifier cannot be flattered, so nothing need hold the policy near the base model
save_every: 25
