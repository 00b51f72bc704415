# GRPO on short Python functions, checked in the sandbox, for one GPU or more.
model: Qwen/Qwen2.5-Coder-1.5B-Instruct
prompts:
  path: google-research-datasets/mbpp
  config: full
  columns: {tests: test_list, setup: test_setup_code}
  # One test shows the function's name. The others stay hidden, so hard-coding it earns nothing.
  template: "{text}\nIt must pass this test:\n{test_list.0}\nReply with one Python code block."
reward: code
max_new_tokens: 512
steps: 100
prompts_per_step: 32
group_size: 8
learning_rate: 1.0e-5
kl_weight: 0 # a verifier cannot be flattered, so nothing need hold the policy near the base model
save_every: 25
