# GRPO on competition mathematics, for one GPU or more.
model: Qwen/Qwen2.5-1.5B-Instruct
prompts:
  path: DigitalLearningGmbH/MATH-lighteval
  columns: {answer: solution}
  template: "{problem}\nWork step by step, and put the final answer in \\boxed{}."
reward: {signal: math, options: {strict: true}}
max_new_tokens: 1024
steps: 500
prompts_per_step: 32
group_size: 8
learning_rate: 1.0e-5
kl_weight: 0 # a verifier cannot be flattered, so nothing need hold the policy near the base model
save_every: 25
