"""Figures of what a Trajectory Transformer expects, beside what really happened."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from dtjax.agents.dt.learner import DTLearner
from dtjax.agents.tt import imagine, model_fit
from dtjax.agents.tt.policy import TTPolicy
from dtjax.base import Params
from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError
from dtjax.runs.agent import Agent
from dtjax.runtime.numerics import exactly, seeded
from dtjax.runtime.team import meanwhile
from dtjax.trees import Tree, take
from dtjax.viz.style import GREY, colour, panels, save_beside

_MOST_PANELS = 12


def draw_all(
    agent: Agent,
    data: Trajectories,
    out: Path,
    episode: int | None = None,
    step: int | None = None,
    horizon: int = 50,
    samples: int = 16,
    follow: bool = False,
    dt: Agent | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Writes four figures into `out`, and returns the numbers behind them."""
    policy = imagine.world_model(agent)
    data = imagine.as_modelled(agent, data)
    episode = int(data.lengths.argmax()) if episode is None else episode
    first = imagine.row_of(data, episode, 0)
    step = int(data.lengths[episode]) // 4 if step is None else step
    row = imagine.row_of(data, episode, step)
    logged = data.actions[row : min(row + horizon, first + data.lengths[episode])]
    actions = data.action_space.unflatten(logged) if follow else None
    reach = min(horizon, int(data.lengths.max()) - 1)
    fit = meanwhile(
        lambda: (
            model_fit.prediction_errors(agent, data, reach, seed=seed),
            model_fit.log_likelihood(agent, data),
        )
    )
    raw = imagine.imagine(
        agent,
        data,
        episode=episode,
        step=step,
        horizon=horizon,
        samples=samples,
        actions=actions,
        seed=seed,
    )
    states = data.observation_space.received(raw.states, raw.rewards.shape).vector
    flat = raw._replace(
        states=states, actions=data.action_space.received(raw.actions, raw.rewards.shape).vector
    )
    figures = {
        "futures": futures(data, row, flat),
        "beam": beam(policy, data, row),
        "actions": action_modes(policy, data, dt),
    }
    (model, baseline), likelihood = fit.result()
    figures["error"] = errors(model, baseline)
    files = [save_beside(figure, out / f"{name}.png") for name, figure in figures.items()]
    return {
        "episode": episode,
        "step": step,
        "error": model.tolist(),
        "baseline_error": baseline.tolist(),
        "log_likelihood_per_step": float(likelihood.per_step.mean()),
        **{name: values.tolist() for name, values in flat._asdict().items()},
        "figures": list(map(str, files)),
    }


def _draw_paths(
    data: Trajectories, row: int, paths: imagine.Futures, label: str, lead: str = ""
) -> Figure:
    """`paths.states` begins at the logged row. With `lead`, the first path stands out."""
    horizon = paths.actions.shape[1]
    end = min(row + horizon, data.ends[np.searchsorted(data.ends, row, side="right")])
    states = [
        (name, paths.states[..., i], data.observations.vector[row:end, i])
        for i, name in enumerate(data.observation_space.column_names("state"))
    ]
    action = (
        data.action_space.column_names("action")[0],
        paths.actions[..., 0],
        data.actions[row:end, 0],
    )
    shown = [*states[: _MOST_PANELS - 2], action, ("reward", paths.rewards, data.rewards[row:end])]
    with panels(len(shown), size=(3.5, 2.2)) as (figure, axes):
        for plot, (name, imagined, real) in zip(axes, shown, strict=True):
            lines = plot.plot(imagined.T, color=colour(0), alpha=0.3, lw=1)[:1]
            lines += plot.plot(imagined[0], color=colour(1), lw=2) if lead else []
            lines += plot.plot(real, color="black", lw=1.5, ls="--")
            plot.set(xlabel="steps ahead", ylabel=name)
        figure.legend(
            lines, list(filter(None, [label, lead, "logged"])), loc="outside upper center", ncols=3
        )
    return figure


def futures(data: Trajectories, row: int, found: imagine.Futures) -> Figure:
    """`found` holds flat futures from the logged `row`."""
    now = np.broadcast_to(data.observations.vector[row], found.states[:, :1].shape)
    return _draw_paths(
        data, row, found._replace(states=np.hstack([now, found.states[:, :-1]])), "imagined"
    )


@jax.jit
@exactly
def _plan(policy: TTPolicy, past: imagine.Past) -> Tree:
    policy, memory = imagine.continuing(policy, past)
    return policy.plan(memory, past.vectors[-1], seeded(0))


def beam(policy: TTPolicy, data: Trajectories, row: int) -> Figure:
    past = imagine.logged_past(policy, data, row)
    plan = jax.device_get(_plan(policy, past))
    plan = take(plan, np.isfinite(plan.scores))
    return _draw_paths(
        data,
        row,
        imagine.Futures(plan.states, plan.actions, plan.rewards, None),
        "final beams",
        "chosen plan",
    )


def errors(model: np.ndarray, baseline: np.ndarray) -> Figure:
    with panels() as (figure, (plot,)):
        steps = np.arange(1, len(model) + 1)
        plot.plot(steps, model, color=colour(0), label="TT, following the logged actions")
        plot.plot(steps, baseline, "--", color=GREY, label="nothing changes")
        plot.set(xlabel="steps ahead", ylabel="state error (standard deviations)", ylim=(0, None))
        plot.legend()
    return figure


def action_modes(
    policy: TTPolicy, data: Trajectories, dt: Agent | None = None, tried: int = 512
) -> Figure:
    """The first action's distribution at the logged state where its mean is least typical."""
    slot = len(policy.learner.state_columns)
    rows = np.random.default_rng(0).choice(data.steps, tried)

    def first_action(past: imagine.Past) -> Tree:
        aimed, memory = imagine.continuing(policy, past)
        root = aimed.root(memory, past.vectors[-1])
        acted = policy.model.take_actions(root, 1, lambda logits, _: logits.argmax(-1), None)
        return jax.nn.softmax(acted.action_logits[0, 0, 0])

    chances = np.asarray(
        jax.lax.map(first_action, imagine.logged_past(policy, data, rows), batch_size=16)
    )
    centres = np.asarray(policy.learner.bins.centres[slot])
    means = chances @ centres
    best = int(np.argmax(np.sum(chances * np.abs(centres - means[:, None]), axis=1)))
    with panels() as (figure, (plot,)):
        plot.hist(
            centres, bins=25, weights=chances[best], color=colour(0), label="TT's distribution"
        )
        if dt is None:
            plot.axvline(means[best], color=colour(1), label="its mean, which DT's loss aims at")
        else:
            plot.axvline(
                _dt_action(dt, data, int(rows[best])), color=colour(1), label="DT's action"
            )
        plot.set(xlabel=data.action_space.column_names("action")[0], ylabel="probability")
        plot.legend()
    return figure


def _dt_action(dt: Agent, data: Trajectories, row: int) -> float:
    learner: Any = dt.learner
    same = str(learner.profile.observation_space) == str(data.observation_space)
    if not isinstance(learner, DTLearner) or not same or data.action_space.discrete:
        raise DtjaxError(
            "The run to compare with must be a DT or BC with continuous actions, on the same task."
        )
    window = np.maximum(np.arange(row + 1 - learner.config.context, row + 1), 0)[None]
    params = Params(take(dt.weights, 0))
    predicted = jax.jit(exactly(type(learner).predict))(
        learner, params, take(learner.steps(data), window)
    )
    return float(learner.head.likeliest(predicted.outputs[0, -1])[0])
