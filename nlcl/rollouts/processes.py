"""The processes of a run, as accelerate started them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple, cast

from accelerate import Accelerator, DistributedType, InitProcessGroupKwargs
from accelerate.state import is_initialized
from accelerate.utils import disable_fsdp_ram_efficient_loading, gather_object
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from nlcl.errors import NlclError
from nlcl.models.hardware import default_device

LONGEST_WAIT = timedelta(hours=12)  # the others wait while the first process fits the heads


class Launch(NamedTuple):
    engine: Literal["ddp", "zero", "fsdp2"] = "ddp"
    processes: int = 1
    shards_weights: bool = False
    offloads: bool = False

    def __str__(self) -> str:
        name = f"zero{3 if self.shards_weights else 2}" if self.engine == "zero" else self.engine
        return (
            "one process" if self == Launch() else f"{name}{'-offload' * self.offloads} on {self.processes}"
        )


class Processes:
    def __init__(self, trackers: Sequence[str] = (), folder: str | None = None) -> None:
        self.accelerator = Accelerator(
            device_placement=False,
            mixed_precision=None if is_initialized() else "no",  # the recipe's dtype decides
            gradient_accumulation_steps=1,  # micro-batches follow a token budget instead
            log_with=list(trackers) or None,
            project_dir=folder,
            kwargs_handlers=[InitProcessGroupKwargs(backend=None, timeout=LONGEST_WAIT)],
        )
        if len(self.accelerator.log_with) < len(trackers):
            raise NlclError(f"trackers: install the package of each of {', '.join(trackers)}")
        if int(os.environ.get("WORLD_SIZE", 1)) != self.accelerator.num_processes:
            raise NlclError(
                "the launcher started several processes, but accelerate found no GPU to join them by, "
                "so each would train alone. On CPUs, launch with --cpu"
            )
        # These would make transformers shard or hollow every model that it loads, the signals' too.
        unset_hf_deepspeed_config()
        disable_fsdp_ram_efficient_loading()
        self.device, self.launch = default_device(), _launch_of(self.accelerator)
        self.count: int = self.accelerator.num_processes
        self.is_first: bool = self.accelerator.is_main_process

    def mine[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's share. `gather` puts the shares back in order."""
        index = self.accelerator.process_index
        return items[len(items) * index // self.count : len(items) * (index + 1) // self.count]

    def gather[Item](self, items: Sequence[Item]) -> list[Item]:
        return list(gather_object(list(items)))

    def on_first[Result](self, work: Callable[[], Result]) -> Result:
        """The first process does the work while the others wait. All get its result, or its error."""
        self.wait()  # the work may replace files that a slower process is still reading
        outcome: list[Any] = []
        if self.is_first:
            try:
                outcome = [work()]
            except NlclError as error:
                outcome = [error]
        (result,) = self.gather(outcome)
        if isinstance(result, NlclError):
            raise result
        return cast("Result", result)

    @contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        """A temporary folder that all can read. Several machines share the working directory, not /tmp."""
        is_one_machine = int(os.environ.get("LOCAL_WORLD_SIZE", self.count)) == self.count
        with TemporaryDirectory(prefix="nlcl-", dir=None if is_one_machine else Path.cwd()) as own:
            yield Path(self.gather([own])[0])
            self.wait()

    def wait(self) -> None:
        self.gather([])


def _launch_of(accelerator: Any) -> Launch:
    count = accelerator.num_processes
    if accelerator.distributed_type == DistributedType.DEEPSPEED:
        plugin = accelerator.state.deepspeed_plugin
        return Launch("zero", count, plugin.hf_ds_config.is_zero3(), plugin.hf_ds_config.is_offload())
    if accelerator.distributed_type != DistributedType.FSDP:
        return Launch("ddp", count)
    if not accelerator.is_fsdp2:
        raise NlclError("the launch config asks for the first FSDP; set fsdp_version: 2")
    return Launch("fsdp2", count, shards_weights=True)
