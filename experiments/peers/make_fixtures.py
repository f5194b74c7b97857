"""Writes tests/fixtures/huggingface with transformers itself. Runs in the peers' environment."""

import json
import sys
from pathlib import Path

import torch
from transformers import DecisionTransformerConfig, DecisionTransformerModel

CONTEXT, STEPS, TARGET, RETURN_SCALE, MEAN, DEVIATION = 5, 9, 30.0, 10.0, 0.5, 2.0
CASES = {
    "one-head": {"n_head": 1},
    "four-heads": {"n_head": 4, "activation_function": "gelu_new", "action_tanh": False},
}


@torch.no_grad()
def write(folder: Path, settings: dict[str, object]) -> None:
    torch.manual_seed(0)
    small = {"hidden_size": 8, "n_layer": 2, "max_ep_len": 12, "n_positions": 16}
    config = DecisionTransformerConfig(state_dim=3, act_dim=2, **small | settings)
    model = DecisionTransformerModel(config).eval()
    for weight in model.parameters():  # so that zero biases and unit scales cannot hide a mistake
        weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    states = torch.randn(STEPS, 3)
    rewards = torch.rand(STEPS) * (torch.arange(STEPS) > 0)
    actions = torch.zeros(STEPS, 2)
    returns = (TARGET - rewards.cumsum(0))[:, None] / RETURN_SCALE
    for step in range(STEPS):
        window = torch.arange(step + 1 - CONTEXT, step + 1)
        rows = window.clamp(min=0)[None]
        actions[step] = model(
            states=(states[rows] - MEAN) / DEVIATION,
            actions=actions[rows],
            returns_to_go=returns[rows],
            timesteps=rows,
            attention_mask=(window >= 0).long()[None],
        ).action_preds[0, -1]
    episode = {"states": states.tolist(), "rewards": rewards.tolist(), "actions": actions.tolist()}
    (folder / "episode.json").write_text(json.dumps(episode))


if __name__ == "__main__":
    for name, settings in CASES.items():
        write(Path(sys.argv[1]) / name, settings)
