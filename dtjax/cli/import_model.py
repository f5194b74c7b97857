from collections.abc import Sequence
from pathlib import Path

import tyro

from dtjax.cli.inspect import print_run
from dtjax.cli.options import options, parse


@options
class Import:
    """Turn a Hugging Face DecisionTransformerModel folder into a run."""

    folder: tyro.conf.Positional[Path]  # with config.json and model.safetensors
    out: Path  # a new run folder
    context: int | None = None  # steps that the model saw in training; the paper used 20
    return_scale: float | None = None  # what returns were divided by; the paper used 1000
    action_low: tuple[float, ...] = ()  # one bound for all actions, or one each
    action_high: tuple[float, ...] = ()
    state_mean: tuple[float, ...] = ()  # what states were standardised with
    state_std: tuple[float, ...] = ()
    target_return: float | None = None
    data: tuple[str, ...] = ()  # the training data: it supplies the last three and the environment
    env: str | None = None
    json: bool = False


def main(argv: Sequence[str]) -> None:
    args = parse(Import, "import", argv)
    from dtjax.agents.dt.huggingface import import_huggingface

    import_huggingface(
        **{name: value for name, value in vars(args).items() if name != "json" and value != ()}
    )
    print_run(args.out, args.json)
