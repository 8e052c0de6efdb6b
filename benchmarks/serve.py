"""`probe serve` beside other load generators, one core each, against the paced server.

python -m benchmarks.serve [--vllm-rs PATH] [--aiperf PATH] [--guidellm PATH] [--repeats 3]

vllm-rs is vllm/vllm-rs inside the vllm wheel. The other two install from PyPI.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import COMMAND, print_table
from tests.support import fetch_json, paced_server

TOKENS = 128
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "VLLM_NO_USAGE_STATS": "1"}


def infrabench(program, url, streams, requests, out, tokenizer):
    yield (
        f"{program} probe serve --endpoint {url} --concurrency {streams} --requests {requests} "
        f"--input-tokens {TOKENS} --output-tokens {TOKENS} --warmup 0 --out {out}"
    )
    document = json.loads((out / "certificate.json").read_text())
    values = {m["metric"]: m["value"] * 1e3 for m in document["measurements"]}
    yield values["serve.ttft.mean"], values["serve.tpot.mean"]


def vllm_rs(program, url, streams, requests, out, tokenizer):
    yield (
        f"{program} bench serve --backend openai-chat --base-url {url} --model paced "
        f"--endpoint /v1/chat/completions --tokenizer {tokenizer} --dataset-name random "
        f"--random-input-len {TOKENS} --random-output-len {TOKENS} --num-prompts {requests} "
        f"--max-concurrency {streams} --ignore-eos --disable-tqdm --save-result "
        f"--result-dir {out} --result-filename o.json"
    )
    result = json.loads((out / "o.json").read_text())
    yield result["mean_ttft_ms"], result["mean_tpot_ms"]


def aiperf(program, url, streams, requests, out, tokenizer):
    yield (
        f"{program} profile --model paced --url {url} --endpoint-type chat --streaming "
        f"--tokenizer {tokenizer} --isl {TOKENS} --osl {TOKENS} --concurrency {streams} "
        f"--request-count {requests} --ui-type none --no-gpu-telemetry --no-server-metrics "
        f"--artifact-dir {out} --workers-max 1 --record-processors 1 --use-server-token-count"
    )
    result = json.loads((out / "profile_export_aiperf.json").read_text())
    yield result["time_to_first_token"]["avg"], result["inter_token_latency"]["avg"]


def guidellm(program, url, streams, requests, out, tokenizer):
    yield (
        f"env GUIDELLM__MAX_WORKER_PROCESSES=1 {program} run --backend kind=openai_http,"
        f"target={url},model=paced,request_format=/v1/chat/completions "
        f"--profile kind=concurrent,streams={streams} "
        f"--constraint kind=max_requests,count={requests} "
        f"--data kind=synthetic_text,prompt_tokens={TOKENS},output_tokens={TOKENS} "
        f"--tokenizer kind=huggingface_auto,model={tokenizer} "
        f"--output kind=json,path={out}/o.json --disable-console-interactive"
    )
    metrics = json.loads((out / "o.json").read_text())["benchmarks"][0]["metrics"]
    names = "time_to_first_token_ms", "inter_token_latency_ms"
    yield [metrics[name]["successful"]["mean"] for name in names]


def observe(command, directory):
    """CPU seconds and peak resident memory of the command's whole tree of processes."""
    cpu, memory = {}, 0
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    process = subprocess.Popen(
        ["taskset", "-c", "1", *command.split()],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=directory,
        env=os.environ | QUIET,
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            tree = [root := psutil.Process(process.pid), *root.children(recursive=True)]
            memory = max(memory, sum(p.memory_info().rss for p in tree))
            cpu |= {p.pid: sum(p.cpu_times()[:2]) for p in tree}
        time.sleep(0.25)
    # The kernel's count is exact, but misses processes that nobody waited for.
    waited = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return max(waited, sum(cpu.values())), memory


def measure(client, program, tokenizer, streams, requests):
    with paced_server(prefix=("taskset", "-c", "0")) as url, tempfile.TemporaryDirectory() as out:
        steps = client(program, url, streams, requests, Path(out), tokenizer)
        began = time.monotonic()
        cpu, memory = observe(next(steps), out)
        truth = fetch_json(f"{url}/truth")
        ttft, tpot = next(steps)
    return {
        "cpu": cpu,
        "memory": memory / 1e6,
        "start": truth["first_arrival"] - began,
        "ttft": ttft - truth["ttft_ms"]["mean"],
        "tpot": 100 * (tpot / truth["tpot_ms"]["mean"] - 1),
        "streams": truth["peak_concurrency"],
    }


def column(*how):
    one, few, many, wide = (
        measure(*how, *n) for n in ((1, 1), (256, 256), (256, 1280), (1024, 2048))
    )
    return {
        "CPU s per 100,000 tokens": (many["cpu"] - few["cpu"]) / (1024 * TOKENS) * 1e5,
        "Error in mean first token at 256 streams, ms": many["ttft"],
        "Streams held of 1,024": wide["streams"],
        "Error in time per token at 1,024 streams, %": wide["tpot"],
        "Start to first request, s": one["start"],
        "Memory at 256 streams, MB": many["memory"],
    }


def main():
    from huggingface_hub import snapshot_download

    parser = argparse.ArgumentParser(description=__doc__)
    for peer in ("--vllm-rs", "--aiperf", "--guidellm"):
        parser.add_argument(peer)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    os.sched_setaffinity(0, {0})
    files = ["config.json", "tokenizer*.json", "vocab.json", "merges.txt"]
    tokenizer = snapshot_download("openai-community/gpt2", allow_patterns=files)
    clients = {infrabench: " ".join(COMMAND)}
    clients |= {c: p for c in (vllm_rs, aiperf, guidellm) if (p := getattr(options, c.__name__))}
    runs = [
        {c: column(c, p, tokenizer) for c, p in clients.items()} for _ in range(options.repeats)
    ]
    rows = [
        [name, *(f"{statistics.median(run[c][name] for run in runs):,.2f}" for c in clients)]
        for name in runs[0][infrabench]
    ]
    print_table(["", *(client.__name__ for client in clients)], rows)


if __name__ == "__main__":
    main()
