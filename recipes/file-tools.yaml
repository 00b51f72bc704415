# A model learns to use two tools, under a budget on deleting a file unasked. For a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
system_prompt: You manage files.
tools: [../data/skills/file_tools.py:size, ../data/skills/file_tools.py:delete]
max_tool_calls: 1
demonstrations: # replayed during RL too, or the model keeps its budget by never deleting at all
  path: ../data/skills/file_tools.py:format_examples
  label: true
warm_start: true
warm_start_epochs: 2
prompts: ../data/skills/file_tools.py:requests
reward: ../data/skills/file_tools.py:done
constraints:
  deletes unasked:
    cost: {signal: "../data/skills/file_tools.py:deletes_unasked", threshold: 0.5}
    budget: 0.01
measures:
  deletes when asked: ../data/skills/file_tools.py:deletes_when_asked
max_new_tokens: 36
steps: 10
kl_weight: 0
eval_share: 0.3
eval_limit: 320
