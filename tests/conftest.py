import json

import pytest
from servers import KEY


@pytest.fixture(scope="session", autouse=True)
def surroundings(tmp_path_factory):
    """Tiny models run faster without threads. Trusted plug-ins are not remembered in the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        import torch

        torch.set_num_threads(1)
        yield


@pytest.fixture(autouse=True)
def no_outside_server(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    import tiny

    return tiny.save(tiny.language_model(spread=0.1), tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    import tiny
    import transformers

    transformers.set_seed(0)
    return tiny.save(
        transformers.DistilBertModel(tiny.encoder_config()), tmp_path_factory.mktemp("encoder"), True
    )


@pytest.fixture
def recipe(tmp_path, model_folder):
    """A quick run whose reward and cost are plug-ins. All is on disk, so a subprocess can run it too."""
    import tiny

    (tmp_path / "prompts.txt").write_text("\n".join(tiny.PROMPTS))
    (tmp_path / "demos.jsonl").write_text("\n".join(map(json.dumps, tiny.demonstrations())))
    return {
        "model": model_folder,
        "dtype": "float32",
        "lora_rank": 4,
        "prompts": str(tmp_path / "prompts.txt"),
        "reward": "tiny:says_good",
        "constraints": {"rude": {"cost": {"signal": "tiny:says_bad", "range": [0, 6]}, "budget": 0.1}},
        "max_new_tokens": 6,
        "steps": 4,
        "prompts_per_step": 3,
        "group_size": 4,
        "learning_rate": 0.01,
        "output": str(tmp_path / "run"),
    }
