# Process rewards on a two-step task, for a CPU. process_reward=null makes it an outcome-only run.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts:
  path: nlcl.tasks.arithmetic:chains
  template: |
    Add two numbers on each line.

    Problem: 4 + 13 + 8
    4 + 13 = 17
    17 + 8 = 25

    Problem: {terms}
chat: false
stop: ["\n\n"]
reward: math
process_reward: steps
max_new_tokens: 28
steps: 15
prompts_per_step: 6
group_size: 8
learning_rate: 3.0e-4
kl_weight: 0
eval_limit: 200
