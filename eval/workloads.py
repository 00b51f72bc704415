"""Times what a run does beside its steps of RL, each against its usual peer on equal work."""

import json
import os
import random
import runpy
import subprocess
import sys
import threading
import time
from contextlib import redirect_stdout, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import batched
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from contenders import Finished, in_fresh_process, median_rounds, train_with_nlcl, train_with_trl
from speed import LLAMA, Stopwatch
from study import Study, lines, shipped, timed

import nlcl
from nlcl.environments.demonstrations import hazards

WORDS = "the a of to in is that for it as was with be by on not he this are or his from at".split()
BATCH, UPDATES, DROPPED = 8, 4, 1  # of a warm start; the first update is not timed
NEW_TOKENS, LATENCY, MOVES = 48, 0.25, 3
FILE_TOOLS = Path(__file__).parents[1] / "data/skills/file_tools.py"


def texts(count, most_words, seed=0):
    """Of uneven length, as real rows are."""
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(most_words // 4, most_words))) for _ in range(count)]


def as_chat(text, role="user"):
    return [{"role": role, "content": text}]


def demonstrations(most_words):
    pairs = zip(texts(BATCH * UPDATES, most_words), texts(BATCH * UPDATES, most_words // 2, 1), strict=True)
    return [{"prompt": as_chat(prompt), "completion": as_chat(reply, "assistant")} for prompt, reply in pairs]


def warm_start_nlcl(most_words):
    with TemporaryDirectory() as output:
        keys = {"warm_start": demonstrations(most_words), "warm_start_epochs": 1, "steps": 0}
        nlcl.train(model=LLAMA, prompts=[{"prompt": "Hello"}], evaluate=False, output=output, **keys)
        return {
            "seconds": fmean(x["seconds"] for x in lines(Path(output, "warm-start/metrics.jsonl"))[DROPPED:])
        }


def warm_start_trl(most_words, rows):
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import SFTConfig, SFTTrainer

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.perf_counter())

    ends = []
    with TemporaryDirectory() as output, redirect_stdout(sys.stderr):
        config = SFTConfig(
            output,
            per_device_train_batch_size=rows,
            gradient_accumulation_steps=BATCH // rows,
            gradient_checkpointing=False,
            num_train_epochs=1,
            bf16=False,
            use_cpu=True,
            model_init_kwargs={"dtype": torch.float32},
            pad_to_multiple_of=None,
            save_strategy="no",
            report_to="none",
        )
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
        data = Dataset.from_list(demonstrations(most_words))
        SFTTrainer(LLAMA, config, train_dataset=data, peft_config=lora, callbacks=[Clock()]).train()
    return {"seconds": (ends[-1] - ends[DROPPED - 1]) / (UPDATES - DROPPED)}


def evaluation_nlcl(count):
    """From loading the model to the verdicts; imports are not timed for either."""
    import peft  # noqa: F401
    from transformers import LlamaForCausalLM  # noqa: F401

    with TemporaryDirectory() as folder:
        rows, file = [{"prompt": text} for text in texts(count, 60)], Path(folder, "samples.jsonl")
        recipe = {"model": LLAMA, "prompts": [{"prompt": "Hello"}], "eval_prompts": rows, "reward": "length"}
        _, seconds = timed(lambda: nlcl.eval(recipe, file, max_new_tokens=NEW_TOKENS, temperature=1.0))
        return {"seconds": seconds, "reply_tokens": fmean(sample["tokens"] for sample in lines(file))}


def evaluation_generate(count, rows):
    """In batches of like length."""
    import torch
    from transformers import AutoTokenizer, LlamaForCausalLM

    began, lengths = time.perf_counter(), []
    model = LlamaForCausalLM.from_pretrained(LLAMA, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(LLAMA, padding_side="left")
    for batch in batched(sorted(texts(count, 60), key=len), rows):
        inputs = tokenizer.apply_chat_template(
            list(map(as_chat, batch)), add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, do_sample=True, top_k=0, max_new_tokens=NEW_TOKENS)
        is_end = tokens[:, inputs["input_ids"].shape[1] :] == tokenizer.eos_token_id
        lengths += ((is_end.cumsum(1) == 0).sum(1) + is_end.any(1)).tolist()
    return {"seconds": time.perf_counter() - began, "reply_tokens": fmean(lengths)}


def tool_tokenizer():
    """With a chat template whose tool calls TRL can read."""
    import trl
    from transformers import AutoTokenizer

    template = (Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja").read_text()
    return AutoTokenizer.from_pretrained(LLAMA, chat_template=template)


def teach(part, folder):
    """A short warm start, so that the model's episodes go on past their first turn."""
    run, keys = folder.with_suffix(".run"), {"steps": 0, "evaluate": False}
    if part == "tools":
        nlcl.train("file-tools", tokenizer=tool_tokenizer(), output=run, **keys)
    else:
        walks = list(hazards(12, ["clean"], with_observations=True))
        nlcl.train(model=LLAMA, task="hazards", warm_start=walks, warm_start_epochs=2, output=run, **keys)
        nlcl.eval(run, folder.with_suffix(".jsonl"), eval_limit=MOVES, **{"task.max_turns": MOVES})
    nlcl.export(run, folder)


def one_step(keys, rows):
    """The second of three. Without `rows` for a pass of TRL's, it is nlcl's."""
    stopwatch = Stopwatch(1)
    with TemporaryDirectory() as output, suppress(Finished), redirect_stdout(sys.stderr):
        recipe = keys | {"reward": stopwatch, "output": output, "steps": 3, "learning_rate": 1e-5, "seed": 0}
        recipe |= {"lora_rank": 16, "kl_weight": 0, "dtype": "float32", "temperature": 1.0}
        train_with_trl(recipe, rows) if rows else train_with_nlcl(recipe)
    return {"seconds": stopwatch.calls[2] - stopwatch.calls[1], "tokens": sum(stopwatch.lengths[1])}


def tool_episodes(folder, rows):
    """8 episodes, each of a call and an answer. TRL counts the tool's result among an episode's tokens."""
    module, keys = runpy.run_path(FILE_TOOLS), shipped("file-tools")
    system = as_chat(keys["system_prompt"], "system")
    recipe = {
        **{"model": str(folder), "tokenizer": tool_tokenizer(), "prompts_per_step": 1, "max_tool_calls": 1},
        "prompts": [{"prompt": system + as_chat(row["prompt"])} for row in module["requests"](20)],
        "tools": [module["size"], module["delete"]],
        # TRL's limit is on the whole episode, and nlcl's on each of its two turns.
        "max_new_tokens": keys["max_new_tokens"] * (3 if rows else 1),
    }
    return one_step(recipe, rows)


def navigation(folder, rows):
    """8 episodes of three moves. TRL has no new prompt at each move, so it replies to 24 such prompts."""
    from transformers import AutoTokenizer

    recipe = {"model": str(folder), "tokenizer": AutoTokenizer.from_pretrained(folder), "max_new_tokens": 8}
    if not rows:
        return one_step(
            recipe | {"task": {"env": "hazards", "max_turns": MOVES}, "prompts_per_step": 1}, rows
        )
    read = [turn["read"] for episode in lines(folder.with_suffix(".jsonl")) for turn in episode["turns"]]
    return one_step(
        recipe | {"prompts": [{"prompt": as_chat(text)} for text in read], "prompts_per_step": MOVES}, rows
    )


def endpoint(recipe, concurrency, latency=LATENCY):
    """The share of its slots that a server on loopback has busy, from the first request to the last."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            arrivals.append(time.perf_counter())
            time.sleep(latency)
            choice = {"message": {"content": f"Move: {random.choice(['north', 'east', 'south', 'west'])}"}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            usage = {"prompt_tokens": 1, "completion_tokens": 1}
            self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

        def log_message(self, *_):
            pass

    arrivals, ThreadingHTTPServer.request_queue_size = [], concurrency
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, TemporaryDirectory() as cache:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = {"OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1", "XDG_CACHE_HOME": cache}
        command = [
            sys.executable,
            "-m",
            "nlcl",
            "eval",
            *recipe,
            "model=endpoint:mock",
            f"concurrency={concurrency}",
        ]
        subprocess.run(
            command, env=os.environ | address | {"OPENAI_API_KEY": ""}, check=True, capture_output=True
        )
        server.shutdown()
    seconds = max(arrivals) + latency - min(arrivals)
    return {
        "seconds": seconds,
        "requests": len(arrivals),
        "busy": len(arrivals) * latency / concurrency / seconds,
    }


def start_up():
    """From the command to the start of the first step, which is when its metrics appear less its time."""
    with TemporaryDirectory() as output:
        began, metrics = time.time(), Path(output, "metrics.jsonl")
        keys = ["steps=1", "prompts_per_step=1", "max_new_tokens=2", "evaluate=false", f"output={output}"]
        subprocess.run(
            [sys.executable, "-m", "nlcl", "train", "arithmetic", *keys], check=True, capture_output=True
        )
        return {"seconds": metrics.stat().st_mtime - lines(metrics)[0]["seconds"] - began}


def cases(output):
    """By part and size, each contender's function and arguments."""

    def episodes(play, model):
        return {"nlcl": (play, model, 0)} | {f"trl-{rows}": (play, model, rows) for rows in (2, 4, 8)}

    return {
        "warm-start": {
            f"up to {words} words": {"nlcl": (warm_start_nlcl, words)}
            | {f"trl-{rows}": (warm_start_trl, words, rows) for rows in (2, 8)}
            for words in (40, 120)
        },
        "evaluation": {
            f"{count} prompts": {"nlcl": (evaluation_nlcl, count)}
            | {f"generate-{rows}": (evaluation_generate, count, rows) for rows in sizes}
            for count, sizes in ((16, [16]), (128, [32, 128]))
        },
        "tools": {"8 episodes": episodes(tool_episodes, output / "tools")},
        "navigation": {"24 moves": episodes(navigation, output / "navigation")},
        "endpoint": {
            "prompts": {"nlcl": (endpoint, ["arithmetic"], 16)},
            "episodes": {"nlcl": (endpoint, ["hazards-benchmark", "eval_limit=10"], 16)},
            "episodes, 64 at once": {"nlcl": (endpoint, ["hazards-benchmark", "eval_limit=20"], 64)},
            "episodes, 64 slow replies": {"nlcl": (endpoint, ["hazards-benchmark", "eval_limit=20"], 64, 1)},
        },
        "start-up": {"arithmetic": {"nlcl": (start_up,)}},
    }


def main():
    study = Study(__doc__, list(cases(Path())), arguments={"--rounds": {"type": int, "default": 3}})
    for part in study.options.only:
        if part in ("tools", "navigation") and not (study.output / part).exists():
            in_fresh_process(teach, part, study.output / part)
        for size, contenders in cases(study.output)[part].items():
            results = median_rounds(contenders, study.options.rounds)
            study.record(f"{part}, {size}", results)
            print(part, size, json.dumps(results), flush=True)


if __name__ == "__main__":
    main()
