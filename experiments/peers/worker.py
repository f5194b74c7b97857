"""The PyTorch side of the peer benchmarks. Runs in its own environment (requirements.txt).

Reads one JSON request per line, {"work", "settings", "calls"}, and answers with the seconds that
each call took. Models stay built between requests, so the driver can alternate cheaply.
"""

import contextlib
import functools
import json
import os
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
import transformers

Work = Callable[[], Any]
BINS, CONTEXT, WIDTH = 100, 20, 128


def _tt_model(observations: int, actions: int) -> Any:
    per_step = observations + actions + 2
    config = transformers.TrajectoryTransformerConfig(
        vocab_size=BINS, block_size=10 * per_step - 1, action_dim=actions,
        observation_dim=observations, transition_dim=per_step, n_layer=4, n_head=4, n_embd=WIDTH,
    )  # fmt: skip
    return transformers.TrajectoryTransformerModel(config)


def _optimiser_step(model: Any, loss: Callable[[], Any]) -> Work:
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=1e-4)
    model.train()

    def step() -> float:
        value = loss()
        optimiser.zero_grad()
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimiser.step()
        return float(value.item())

    return step


def tt_plan(observations: int, actions: int, beam_width: int, horizon: int) -> Work:
    """Beam search with two children per beam over a KV cache cropped to five steps."""
    model = _tt_model(observations, actions).eval()
    per_step = observations + actions + 2
    history = torch.randint(BINS, (1, 4 * per_step + observations))
    centres = torch.linspace(0, 1, BINS)

    def feed(tokens: Any, cache: Any) -> tuple[Any, Any]:
        out = model(tokens, past_key_values=cache, use_cache=True, return_dict=True)
        return out.logits[:, -1, :BINS], out.past_key_values

    def pick(cache: Any, rows: Any) -> Any:
        return tuple(tuple(part[rows, :, -5 * per_step :] for part in layer) for layer in cache)

    @torch.inference_mode()
    def plan() -> Any:
        logits, cache = feed(history, None)
        rows = torch.zeros(beam_width, dtype=torch.long)
        earned, first = torch.zeros(1), torch.zeros(1, 0, dtype=torch.long)
        for depth in range(horizon):
            rows = rows.repeat(2)
            logits = logits[rows]
            cache = pick(cache, rows)
            earned = earned[rows]
            first = first[rows]
            for _ in range(actions):
                token = torch.multinomial(logits.softmax(-1), 1)
                first = torch.cat([first, token], 1)[:, :actions]
                logits, cache = feed(token, cache)
            earned = earned + 0.99**depth * (logits.softmax(-1) @ centres)
            logits, cache = feed(logits.argmax(-1, keepdim=True), cache)
            best = (earned + 0.99 ** (depth + 1) * (logits.softmax(-1) @ centres)).topk(beam_width)[
                1
            ]
            logits, earned, first = logits[best], earned[best], first[best]
            if depth + 1 < horizon:
                cache = pick(cache, best)
                for _ in range(observations + 1):
                    logits, cache = feed(logits.argmax(-1, keepdim=True), cache)
            rows = torch.arange(beam_width)
        return first[0].numpy()

    return plan


def tt_train(observations: int, actions: int, batch_size: int) -> Work:
    model = _tt_model(observations, actions)
    tokens = torch.randint(BINS, (batch_size, 10 * (observations + actions + 2)))

    def loss() -> Any:
        logits = model(tokens[:, :-1], use_cache=False, return_dict=True).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    return _optimiser_step(model, loss)


def _transformers_dt(observations: int, actions: int, batch_size: int) -> tuple[Any, Any]:
    config = transformers.DecisionTransformerConfig(
        state_dim=observations, act_dim=actions, hidden_size=WIDTH, n_layer=3, n_head=1
    )
    inputs = {
        "states": torch.randn(batch_size, CONTEXT, observations),
        "actions": torch.rand(batch_size, CONTEXT, actions),
        "returns_to_go": torch.rand(batch_size, CONTEXT, 1),
        "timesteps": torch.arange(CONTEXT).repeat(batch_size, 1),
        "attention_mask": torch.ones(batch_size, CONTEXT, dtype=torch.long),
    }
    return transformers.DecisionTransformerModel(config), inputs


def transformers_dt_train(observations: int, actions: int, batch_size: int) -> Work:
    model, inputs = _transformers_dt(observations, actions, batch_size)
    return _optimiser_step(
        model, lambda: (model(**inputs).action_preds - inputs["actions"]).square().mean()
    )


def transformers_dt_act(observations: int, actions: int) -> Work:
    model, inputs = _transformers_dt(observations, actions, 1)
    model.eval()
    return torch.inference_mode()(lambda: model(**inputs).action_preds[0, -1].numpy())


def d3rlpy_dt(dataset: Any, schedule: Any = None, **settings: Any) -> Any:
    """d3rlpy's DT at the paper's size: its encoder would otherwise make it twice as wide."""
    import d3rlpy

    algorithm = d3rlpy.algos.DecisionTransformerConfig(
        encoder_factory=d3rlpy.models.VectorEncoderFactory([WIDTH], exclude_last_activation=True),
        optim_factory=d3rlpy.optimizers.AdamWFactory(
            weight_decay=1e-4, clip_grad_norm=0.25, lr_scheduler_factory=schedule
        ),
        context_size=CONTEXT, num_heads=1, num_layers=3, max_timestep=1000, **settings,
    ).create(device="cpu:0")  # fmt: skip
    algorithm.build_with_dataset(dataset)
    return algorithm


def _d3rlpy_on_noise(observations: int, actions: int, **settings: Any) -> tuple[Any, Any]:
    import d3rlpy

    rng, steps = np.random.default_rng(0), 10_000
    dataset = d3rlpy.dataset.MDPDataset(
        rng.normal(size=(steps, observations)).astype(np.float32),
        rng.uniform(-1, 1, (steps, actions)).astype(np.float32),
        rng.normal(size=steps).astype(np.float32),
        np.arange(steps) % 500 == 499,
    )
    return d3rlpy_dt(dataset, **settings), dataset


def d3rlpy_dt_train(observations: int, actions: int, batch_size: int) -> Work:
    algorithm, dataset = _d3rlpy_on_noise(observations, actions, batch_size=batch_size)
    return lambda: algorithm.update(dataset.sample_trajectory_batch(batch_size, CONTEXT))


def d3rlpy_dt_act(observations: int, actions: int) -> Work:
    actor = _d3rlpy_on_noise(observations, actions)[0].as_stateful_wrapper(target_return=1000)
    observation = np.zeros(observations, np.float32)
    for _ in range(CONTEXT):
        actor.predict(observation, 0.0)
    return lambda: actor.predict(observation, 0.0)


def d3rlpy_dt_step(env: str, observations: int, actions: int) -> Work:
    """One step of d3rlpy's own act-then-step loop."""
    import gymnasium

    actor = _d3rlpy_on_noise(observations, actions)[0].as_stateful_wrapper(target_return=1000)
    # An untrained Hopper falls at once, and short histories would flatter the peer.
    settings = {"terminate_when_unhealthy": False} if env.startswith("Hopper") else {}
    simulator = gymnasium.make(env, **settings)
    last = [simulator.reset(seed=0)[0], 0.0]

    def step() -> None:
        *last[:], terminated, truncated, _ = simulator.step(actor.predict(*last))
        if terminated or truncated:
            last[:] = simulator.reset()[0], 0.0
            actor.reset()

    return step


@functools.cache
def _warm(work: str, settings: str) -> Work:
    call: Work = globals()[work](**json.loads(settings))
    call()
    return call


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("torch", "transformers", "d3rlpy")}


def main() -> None:
    torch.set_num_threads(os.cpu_count() or 1)
    print(json.dumps(versions()), flush=True)
    for line in sys.stdin:
        request, seconds = json.loads(line), []
        with contextlib.redirect_stdout(sys.stderr):  # d3rlpy logs to stdout
            call = _warm(request["work"], json.dumps(request["settings"]))
            for _ in range(request["calls"]):
                start = time.perf_counter()
                call()
                seconds.append(time.perf_counter() - start)
        print(json.dumps(seconds), flush=True)


if __name__ == "__main__":
    main()
