"""Times every command and public function in a fresh process, without the compilation cache.

python -m experiments.cold_start [PATTERN ...]

The task is Reacher, which no default was tuned on. The tiny input has 300 steps, and the large one
10 million, ten times a D4RL set. Training makes 20 updates: updates are timed elsewhere.
"""

import fnmatch
import functools
import json
import multiprocessing
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from experiments import record

SIZES = {
    "tiny": {"steps": 300, "episodes": 2, "logged": 200, "beam": 2, "layers": 1, "films": 1},
    "large": {
        "steps": 10_000_000, "episodes": 1000, "logged": 1_000_000, "beam": 160, "layers": 30,
        "films": 10,
    },
}  # fmt: skip
_IMPORT = "--context 5 --return-scale 1 --action-low -1 --action-high 1 --state-mean 0"
# In order, as later ones read what earlier ones wrote.
COMMANDS = {
    "inspect DATA": "inspect data.npz",
    "collect": "collect pendulum --steps {logged} --out logged",
    "train dt": "train dt data.npz --env Reacher-v5 --steps 20 --out dt",
    "train tt": "train tt data.npz --env Reacher-v5 --steps 20 --out tt",
    "train dt --critic": "train dt data.npz --critic --steps 20 --out critic",
    "resume": "resume dt --steps 40",
    "inspect RUN": "inspect dt",
    "eval": "eval dt --episodes {episodes}",
    "report": "report dt tt",
    "imagine": "imagine tt --horizon 20",
    "export": "export tt --beam-width {beam} --out exported",
    "import": f"import hf --out imported {_IMPORT} --state-std 1 --target-return 1",
    "bench": "bench plan --shape 10 2 --beam-width {beam} --horizon 15 --seconds 0.1",
}
_DT = "dtjax.restore('dt').policy()"
_TT = "dtjax.restore('tt').policy(beam_width={beam})"
FUNCTIONS = {
    "load": "dtjax.load('data.npz')",
    "collect": "dtjax.collect('pendulum', steps={logged})",
    "train": "dtjax.train(dtjax.DT(), 'data.npz', steps=20)",
    "resume": "dtjax.resume('tt', steps=40)",
    "restore": "dtjax.restore('tt')",
    "evaluate": f"dtjax.evaluate({_DT}, 'Reacher-v5', {{episodes}}).mean",
    "Actor": f"dtjax.Actor({_TT}).act([0] * 10)",
    "Actor.load": "dtjax.Actor.load('exported').act([0] * 10)",
    "imagine": "dtjax.imagine(dtjax.restore('tt'), dtjax.load('data.npz'), samples={beam})",
    "log_likelihood": "dtjax.log_likelihood(dtjax.restore('tt'), dtjax.load('data.npz'))",
    "report": "dtjax.report(['dt', 'tt'], 'again.html')",
    "record_video": f"dtjax.record_video({_DT}, 'Reacher-v5', 'film.mp4', {{films}})",
    "export": f"dtjax.export({_DT}, 'exported-dt')",
    "import_huggingface": "dtjax.import_huggingface('hf', context=5, return_scale=1, "
    "action_low=-1, action_high=1, state_mean=0, state_std=1, target_return=1)",
    "returns_to_go": "import numpy as np; x = np.ones({steps}); dtjax.returns_to_go(x, x < 0)[0]",
    "beam_search": f"import jax; p, x = {_TT}, jax.numpy.zeros(10); "
    "jax.block_until_ready(jax.jit(lambda: dtjax.beam_search("
    "p.model, p.root(p.observe(p.init(), x, 0.0), x), jax.random.key(0), p.search))())",
    "rollout": "from dtjax.envs.classic import pendulum; from dtjax.bench.measure import *; "
    "from dtjax.data.noise import *; "
    "p = untrained(dtjax.DT(), noise(box(3), box(1))).policy(); "
    "dtjax.rollout(p, pendulum(), np.arange({episodes})).returns.block_until_ready()",
}


def _write_inputs(folder: Path, steps: int, layers: int) -> None:
    """Random episodes, and a small Hugging Face model with its first layer repeated."""
    (folder / "hf").mkdir(parents=True)
    draw = functools.partial(np.random.default_rng(0).random, dtype=np.float32)
    np.savez(
        folder / "data.npz",
        observations=draw((steps, 10)),
        actions=draw((steps, 2)),
        rewards=draw(steps),
        timeouts=np.arange(steps) % 50 == 49,
    )
    source = Path(__file__).parents[1] / "tests/fixtures/huggingface/one-head"
    config = json.loads((source / "config.json").read_text()) | {"n_layer": layers}
    (folder / "hf/config.json").write_text(json.dumps(config))
    tensors = {
        name.replace(".h.0.", f".h.{layer}."): tensor
        for name, tensor in load_file(source / "model.safetensors").items()
        for layer in range(layers)
        if ".h.0." in name or ".h." not in name
    }
    save_file(tensors, folder / "hf/model.safetensors")


def _timed(arguments: list[str], folder: Path) -> dict[str, Any]:
    env = {"MUJOCO_GL": "egl"} | os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    start, command = time.perf_counter(), [sys.executable, *arguments]
    process = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{shlex.join(command)} failed.")
    return {
        "seconds": time.perf_counter() - start,
        "core_seconds": used.ru_utime + used.ru_stime,
        "peak_mb": used.ru_maxrss / 1e3,
    }


def main(patterns: list[str]) -> None:
    works = {f"dtjax {name}": ["-m", "dtjax", *line.split()] for name, line in COMMANDS.items()}
    works |= {f"dtjax.{name}": ["-c", f"import dtjax; {code}"] for name, code in FUNCTIONS.items()}
    for size, numbers in SIZES.items():
        folder = record.WORK / "cold-start" / size
        if not folder.exists():
            # Elsewhere, as this process's peak memory would count as that of its children.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(_write_inputs, folder, numbers["steps"], numbers["layers"]).result()
        for name, arguments in works.items():
            if any(fnmatch.fnmatchcase(f"{name}/{size}", p) for p in patterns or ["*"]):
                given = [argument.format(**numbers) for argument in arguments]
                record.once(
                    "cold-start", f"{name}/{size}", functools.partial(_timed, given, folder)
                )


if __name__ == "__main__":
    main(sys.argv[1:])
