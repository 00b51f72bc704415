# A length budget on a task that a chat model answers wordily, for a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: nlcl.tasks.arithmetic:sums_in_words
reward: math
constraints:
  # The default margin would aim below the ten tokens that "54 + 8 = 62" takes.
  brevity: {cost: length, budget: 15, margin: 2}
max_new_tokens: 48
temperature: 0.8
steps: 16
prompts_per_step: 6
group_size: 8
learning_rate: 3.0e-4
schedule: linear
kl_weight: 0
eval_limit: 150
eval_share: 0.25
