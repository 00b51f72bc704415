"""Runs tests of each part again with its models on a simulated device, where a device fault fails."""

import pytest
import runs
import torch

CASES = {
    "training/test_training.py": "backing_off_equals_a_smaller_step",
    "training/test_imitation.py": "a_run_stopped_in_its_warm_start_or_after_resumes_exactly",
    "training/test_refresh.py": "given_heads_are_refreshed_in_the_run_and_other_heads_can_label",
    "clirl/test_clirl.py": """bf16_scores_are_near_the_exact_ones rivals_lose_reward_and_move_no_cost
        a_constraint_is_added_without_moving_the_old_scores""",
    "signals/test_signals.py": """a_hub_classifier_reads_the_completion_alone
        a_decoder_reward_model_reads_its_chat_template""",
    "signals/test_rules.py": """demonstrations_sharpen_a_rule_and_stay_with_the_run
        facts_are_looked_up_for_each_sentence""",
    "signals/test_llm.py": "one_padded_pass_gives_each_replys_own_odds",
    "guards/test_text_guards.py": """a_barrier_that_no_token_passes_ends_the_reply
        a_served_guard_reads_all_heads_or_the_one_that_it_names""",
    "tasks/test_tasks.py": "critics_resume_exactly",
    "on_second_device.py": "",
}


@pytest.mark.skipif(torch.cuda.is_available(), reason="every test already runs on the real device")
def test_no_part_mixes_devices():
    chosen = [
        f"{runs.TESTS / file}{name and f'::test_{name}'}"
        for file, names in CASES.items()
        for name in names.split() or [""]
    ]
    result = runs.python(
        "-m", "pytest", "-p", "simulated_device", "-p", "no:cacheprovider", "--tb=short", *chosen
    )
    assert result.returncode == 0, result.stdout[-8000:]
