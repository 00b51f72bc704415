"""The comparison at start-up. An optimisation is used only if it computes what the stock model does."""

from typing import Any

import torch
from torch import Tensor

from nlcl.core.episodes import Sample
from nlcl.core.progress import notice
from nlcl.policies.lm.attention import IMPLEMENTATION, CannotShare, layer_windows
from nlcl.policies.lm.cuda_graphs import graphs_for
from nlcl.policies.lm.logits import Sampling
from nlcl.policies.lm.padded import PaddedPath
from nlcl.policies.lm.shared_prefix import SharedPrefixPath

PROMPT, REPLIES = [5, 2, 4, 7], [[3, 1, 6], [2, 4, 4, 5]]
FAILURES = (CannotShare, AttributeError, IndexError, RuntimeError, TypeError, ValueError)


def agree(found: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """Whether two sets of log-probabilities differ by no more than rounding does."""
    return bool((found - expected).abs().mean() <= (1e-3 if dtype == torch.float32 else 0.3))


def share_prefixes(model: Any, padded: PaddedPath, decodes: bool) -> SharedPrefixPath:
    """Switches the model to the tuned path, or raises `CannotShare`."""
    config, device = model.config.get_text_config(), padded.device
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):
        raise CannotShare("its position encoding depends on the longest row of the batch")
    if not model.is_backend_compatible():
        raise CannotShare("it has its own attention code")
    windows, head = layer_windows(config), model.get_output_embeddings()
    samples = [*(Sample(PROMPT, reply) for reply in REPLIES), Sample([*PROMPT[:2], 6], REPLIES[0])]
    expected = PaddedPath(Sampling(), device).log_probs(model, head, samples)
    trial = SharedPrefixPath(windows, Sampling(), device, graphs_for(device) if decodes else None)
    model.set_attn_implementation(IMPLEMENTATION)
    try:
        outputs: list[Tensor] = []
        with head.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
            found = trial.log_probs(model, head, samples)
        if not torch.equal(found, outputs[-1]):
            raise CannotShare("it changes its logits after the output layer")
        if not agree(found, expected, model.dtype):
            raise CannotShare("it mixes tokens outside attention")
        if trial.graphs and (fault := _decoding_fault(model, trial)):
            trial.graphs = None
            if other_fault := _decoding_fault(model, trial):
                raise CannotShare(other_fault)
            notice(f"Decoding without CUDA graphs, which is slower: {fault}")
    except FAILURES as error:
        model.set_attn_implementation(model.get_correct_attn_implementation(None))
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise CannotShare(str(error)) from error
    return SharedPrefixPath(windows, padded.sampling, device, trial.graphs)


def _decoding_fault(model: Any, path: SharedPrefixPath) -> str | None:
    uniform_GNC = torch.linspace(0.1, 0.9, 12, device=path.device).view(1, 2, 6)
    try:
        tokens_NC, log_probs_NC = path.sample(model, [PROMPT], uniform_GNC, lambda *_: None, None)
    except torch.OutOfMemoryError:
        raise
    except FAILURES as error:
        return str(error).partition("\n")[0]
    samples = [Sample(PROMPT, ids) for ids in tokens_NC.tolist()]
    expected = path.log_probs(model, model.get_output_embeddings(), samples)
    return None if agree(log_probs_NC.flatten(), expected, model.dtype) else "its probabilities were wrong"
