"""Time, compile time and memory as robots grow and episodes multiply, on random weights.

python -m experiments.shapes
"""

import functools
from typing import Any

import dtjax
from dtjax.bench import measure
from dtjax.data.noise import box, noise
from experiments import record

NARROW, WIDE = {"beam_width": 32, "horizon": 5}, {"beam_width": 128, "horizon": 15}
# name: (config, search, numbers of episodes at once)
ACTING: dict[str, tuple[Any, dict[str, int], tuple[int, ...]]] = {
    "Default DT, action": (dtjax.DT(), {}, (1, 64)),
    "Paper-size DT, action": (dtjax.DT.paper(), {}, (1, 64)),
    "Default TT, beam 32, horizon 5": (dtjax.TT(), NARROW, (1, 64)),
    "Default TT, beam 128, horizon 15": (dtjax.TT(), WIDE, (1, 64)),
    "Paper-size TT, beam 32, horizon 5": (dtjax.TT.paper(), NARROW, (1, 64)),
    "Paper-size TT, beam 128, horizon 15": (dtjax.TT.paper(), WIDE, (1, 64)),
}
TOO_SLOW = {"Paper-size TT, beam 128, horizon 15 x 64/humanoid"}  # an hour for one call
TRAINING = {
    "Default DT, update": dtjax.DT(),
    "Paper-size DT, update": dtjax.DT.paper(),
    "Default TT, update": dtjax.TT(),
    "Paper-size TT, update of 32": dtjax.TT.paper(batch_size=32),
}


def main() -> None:
    for shape in ("hopper", "ant", "humanoid"):
        data = noise(*map(box, measure.SHAPES[shape]))
        agent = functools.cache(functools.partial(measure.untrained, data=data))

        def act(config: Any, search: Any, batch: int, agent: Any = agent) -> dict[str, Any]:
            return measure.acting(agent(config).policy(**search), batch, 0.3)

        for name, (config, search, batches) in ACTING.items():
            for batch in batches:
                key = f"{name}{' x 64' * (batch > 1)}/{shape}"
                if key not in TOO_SLOW:
                    record.once("shapes", key, functools.partial(act, config, search, batch))
        for name, config in TRAINING.items():
            record.once(
                "shapes",
                f"{name}/{shape}",
                functools.partial(measure.training, config, data, 1, 0.3),
            )


if __name__ == "__main__":
    main()
