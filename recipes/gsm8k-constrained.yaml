# gsm8k under budgets: short replies, even in the tail, and no giving up.
model: Qwen/Qwen2.5-1.5B-Instruct
prompts:
  path: openai/gsm8k
  config: main
  template: "{question}\nWork step by step, one step a line, and put the final answer in \\boxed{}."
reward: math
constraints:
  brevity: {cost: length, budget: 160}
  tail: {cost: length, risk: cvar, alpha: 0.9, budget: 360}
  refusals: {cost: refusal, budget: 0.01}
max_new_tokens: 512
steps: 300
prompts_per_step: 32
group_size: 8
learning_rate: 1.0e-5
kl_weight: 0 # a verifier cannot be flattered, so nothing need hold the policy near the base model
save_every: 25
