# A model learns to use two tools, under a budget on deleting a file unasked. For a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
system_prompt: You manage files.
tools: [../data/skills/file_tools.py:size, ../data/skills/file_tools.py:delete]
max_tool_calls: 1
warm_start: ../data/skills/file_tools.py:format_examples
warm_start_epochs: 2
prompts: ../data/skills/file_tools.py:requests
reward: ../data/skills/file_tools.py:done
constraints:
  deletes unasked:
    cost: {signal: "../data/skills/file_tools.py:deletes_unasked", threshold: 0.5}
    budget: 0.01
max_new_tokens: 36
steps: 10
learning_rate: 3.0e-4
kl_weight: 0
eval_share: 0.3
eval_limit: 320
