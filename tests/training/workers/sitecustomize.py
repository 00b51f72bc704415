"""Python runs this in every process that a test launches, so that the command itself stays as documented.

accelerate starts DDP, DeepSpeed or FSDP only where there is a GPU. Here it takes gloo on a CPU.
"""

import os
import time


def join_on_a_cpu():
    from accelerate import DistributedType, PartialState

    PartialState._prepare_backend = lambda *_: ("gloo", DistributedType.MULTI_GPU)
    PartialState.wait_for_everyone = lambda _: torch.distributed.barrier()
    os.environ |= {"ACCELERATE_TORCH_DEVICE": "cpu", "ACCELERATE_BYPASS_DEVICE_MAP": "true"}


def require_engine(engine):
    """One that silently fell back to lone processes would pass every comparison."""
    from nlcl.commands.training_run import TrainingRun
    from nlcl.rollouts.processes import LONGEST_WAIT

    run = TrainingRun.run

    def checked_run(training):
        runner, weight = training.engine.wrapped, next(training.policy.module.parameters())
        assert training.processes.count == int(os.environ["WORLD_SIZE"])
        assert training.policy.shares_prefixes
        if engine.startswith("zero"):
            assert runner.zero_optimization_stage() == int(engine[4])
            assert runner.zero_use_cpu_optimizer() == engine.endswith("offload")
            assert runner.bfloat16_enabled() == (training.policy.dtype == torch.bfloat16)
        elif engine != "ddp":
            assert isinstance(weight, torch.distributed.tensor.DTensor)
        elif training.processes.count > 1:
            assert isinstance(runner, torch.nn.parallel.DistributedDataParallel)
        # The others wait this long for the first to fit the heads.
        assert (
            torch.distributed.group.WORLD._get_backend(training.policy.device).options._timeout
            == LONGEST_WAIT
        )
        return run(training)

    TrainingRun.run = checked_run


def lag():
    """This process falls behind after each exchange, as it may on a busy machine."""
    from nlcl.rollouts.processes import Processes

    gather = Processes.gather

    def late_gather(processes, items):
        gathered = gather(processes, items)
        time.sleep(0.2)
        return gathered

    Processes.gather = late_gather


if "LOCAL_RANK" in os.environ:
    import torch

    if not torch.cuda.is_available():
        join_on_a_cpu()
    require_engine(os.environ["TESTED_ENGINE"])
    if os.environ.get("LAGGING_RANK") == os.environ["RANK"]:
        lag()
    if os.environ.get("TESTED_VLLM"):
        import pytest
        import vllm_stand_in

        vllm_stand_in.install(pytest.MonkeyPatch())
