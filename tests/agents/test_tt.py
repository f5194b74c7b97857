import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dtjax
from dtjax.agents.tt.network import Window
from dtjax.data.windows import Split
from dtjax.runtime.numerics import exactly
from dtjax.trees import take
from tests.support import TINY, arrays, policy_of, random_agent

levels = pytest.mark.parametrize("level", ["step", "token"])


@levels
@pytest.mark.parametrize(("history", "goals"), [(1, False), (9, False), (2, True)])
def test_cached_logits_equal_the_training_pass_at_every_depth(level, history, goals):
    """Past the cache's capacity, with beams reordered and siblings sharing a cache."""
    data = dtjax.load(arrays(actions=2))
    agent = random_agent(TINY[level].replace(goals=goals), data)
    rng = np.random.default_rng(0)
    goal = np.float32([0.3, -1, 2]) if goals else None
    policy, beams, children, depth = agent.policy(children=3, goal=goal), 4, 3, 8
    learner, model, state = agent.learner, policy.model, policy.init()
    for t in range(history):
        state = policy.observe(state, data.observations.vector[t], data.rewards[t - 1])
        state = policy.record(state, data.actions[t])
    nodes = take(jax.jit(type(policy).root)(policy, state, jnp.zeros(3)), np.zeros(beams, int))
    act = jax.jit(lambda nodes, given: model.take_actions(nodes, children, lambda _, x: x, given))
    move = jax.jit(lambda *inputs: model.take_states(*inputs[:3], lambda _, x: x, inputs[3]))

    length = history + depth
    tokens = np.zeros((beams, length, 6), int)
    tokens[:, :history] = learner.tokens(
        *take((data.observations.vector, data.actions, data.rewards), np.s_[:history])
    )
    scaled = np.tile(learner.goal.scale(goal), (beams, length, 1)) if goals else None
    timestep = np.tile(np.arange(length), (beams, 1))
    logits = exactly(learner.logits)  # as in training; a GPU would otherwise round its products
    whole = jax.jit(lambda tokens: logits(policy.params, Window(tokens, timestep, scaled)))
    for t in range(history - 1, length - 1):
        actions = rng.integers(8, size=(2, beams, children))
        states = rng.integers(8, size=(3, beams, 1))
        parent = rng.integers(beams, size=beams)
        child = rng.integers(children, size=beams)
        _, branches, action_logits, outcome = act(nodes, actions)
        nodes, state_logits = move(branches, parent, child, states)
        tokens = tokens[parent]
        tokens[:, t, 3:5] = actions[:, parent, child].T
        tokens[:, t, 5] = branches.reward[parent, child]
        tokens[:, t + 1, :3] = states[..., 0].T
        trained = whole(tokens)
        chex.assert_trees_all_close(
            (
                action_logits[:, parent, child],
                take(outcome, (parent, child)),
                state_logits[:, :, 0],
            ),
            (trained.action[:, :, t], take(trained.outcome, np.s_[:, t]), trained.state[:, :, t]),
            atol=2e-4,
            rtol=2e-4,
        )


@levels
def test_a_token_changes_only_later_predictions_and_a_value_changes_none(agents, data, level):
    learner, params = agents[level].learner, agents[level].policy().params
    batch = learner.batch(take(learner.steps(data), np.arange(6)[None]))
    log_probs = jax.jit(lambda batch: learner.log_probs(params, batch))
    before = log_probs(batch)
    after = log_probs(batch._replace(value=(batch.value + 1) % 8))
    chex.assert_trees_all_equal(before._replace(value=0), after._replace(value=0))
    assert (before.value != after.value).all()

    logits, tokens = jax.jit(lambda w: learner.logits(params, w)), batch.window.tokens
    before = logits(batch.window)
    after = logits(batch.window._replace(tokens=tokens.at[0, 3, 1].set((tokens[0, 3, 1] + 3) % 8)))
    changed = jax.tree.map(lambda a, b: np.any(np.asarray(a != b), axis=-1), before, after)
    assert changed.state[:, 0, 2].tolist() == [False, False, True]
    assert changed.action[0, 0].tolist() == [False] * 3 + [True] * 3


@levels
def test_an_earlier_episode_in_the_window_changes_nothing(agents, data, level):
    learner, params = agents[level].learner, agents[level].policy().params
    steps = jax.device_put(learner.steps(data))
    log_probs = jax.jit(lambda rows: learner.log_probs(params, learner.batch(take(steps, rows))))
    first, second = (
        log_probs(np.array([[*start, 12, 13, 14]])) for start in ([9, 10, 11], [16, 17, 18])
    )
    chex.assert_trees_all_close(take(first, np.s_[:, 3:]), take(second, np.s_[:, 3:]), atol=1e-6)


def test_hindsight_goals_lie_ahead_in_the_same_episode():
    lengths = [3, 15, 1, 8]
    raw = arrays(lengths)
    row = np.arange(27.0)[:, None]
    raw["observations"] = {"achieved_goal": row, "desired_goal": -row}
    data = dtjax.load(raw)
    learner = random_agent(TINY["step"].replace(goals=True, bins=27), data).learner
    split = jax.device_put(Split(learner.steps(data), np.arange(27)))
    window = learner.sample(jax.random.key(0), split, 300).window
    rows = np.asarray(window.tokens[..., 0])
    goals = np.round(window.goal[..., 0] * row.std() + row.mean()).astype(int)
    episode = np.repeat(np.arange(4), lengths)
    assert (goals >= rows).all() and (episode[goals] == episode[rows]).all()
    assert (goals - rows).max() == 14 and learner.slots == 3


def test_replanning_executes_a_plan_before_making_the_next(agents, data):
    actor = dtjax.Actor(policy_of(agents["step"], replan_every=3))
    actions, plans = zip(
        *[(actor.act(data.observations.vector[t]), actor.plan) for t in range(4)], strict=True
    )
    np.testing.assert_array_equal(actions[:3], plans[0].actions)
    np.testing.assert_array_equal(plans[2].states[0], data.observations.vector[0])
    np.testing.assert_array_equal(plans[3].states[0], data.observations.vector[3])


def corridor(episodes=150):
    """Random walks on five cells. The right end pays 1 and terminates; ten steps time out."""
    rng, logged = np.random.default_rng(0), []
    for _ in range(episodes):
        cells, moves = [int(rng.integers(4))], []
        while len(moves) < 10 and cells[-1] < 4:
            moves.append(int(rng.integers(2)))
            cells.append(max(0, cells[-1] + 2 * moves[-1] - 1))
        goal = np.array(cells[1:]) == 4
        logged.append(
            {"observations": cells, "actions": moves, "rewards": 1.0 * goal, "terminals": goal}
        )
    return dtjax.load(logged)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_goal_task_is_solved_and_a_timeout_teaches_no_ending():
    data = corridor()
    agent = dtjax.train(TINY["step"].replace(steps=800, batch_size=16, learning_rate=1e-2), data)
    actor, cells = dtjax.Actor(agent.policy(), num_envs=20), np.zeros(20, int)
    for _ in range(10):  # the default search arrives in time
        moves = actor.act(np.minimum(cells, 3))
        cells = np.where(cells == 4, 4, np.maximum(0, cells + 2 * moves - 1))
    assert (cells == 4).all()

    # A detour must cost more than the model errs for the shortest way to be certain.
    actor = dtjax.Actor(agent.policy(discount=0.9), num_envs=20)
    for cell in range(4):
        assert (actor.act(np.full(20, cell)) == 1).all()

    stay = dtjax.imagine(agent, {"observations": [0]}, actions=[0] * 15, samples=1, temperature=0)
    walk = dtjax.imagine(agent, {"observations": [0]}, actions=[1] * 4, samples=1, temperature=0)
    assert stay.running[0, -1] > 0.9 and walk.running[0, -1] < 0.1
    assert walk.states[0, :3].tolist() == [1, 2, 3] and walk.rewards[0, -1] > 0.9


def test_images_and_oversized_searches_are_refused_with_the_reason(agents):
    raw = arrays([4]) | {"observations": np.zeros((4, 8, 8, 3), np.uint8)}
    with pytest.raises(dtjax.DtjaxError, match="a token for every pixel"):
        dtjax.train(dtjax.TT(), raw)
    with pytest.raises(dtjax.DtjaxError, match=r"a beam width of [\d,]+ would fit") as refusal:
        agents["token"].policy(beam_width=10**9)
    fits = int(str(refusal.value).split()[-3].replace(",", ""))
    assert agents["token"].policy(beam_width=fits).search.beam_width > 1000


def test_a_window_shorter_than_the_models_reach_is_refused():
    with pytest.raises(dtjax.DtjaxError, match="raise context"):
        dtjax.TT(layers=4)


@levels
def test_beam_search_draws_as_its_own_settings_say(agents, data, level):
    @jax.jit
    def first_actions(policy, key):
        root = policy.root(policy.observe(policy.init(), np.ones(3), 0.0), jnp.ones(3))
        search = dtjax.Search(beam_width=3, horizon=1, children=3, temperature=0)
        plan = dtjax.beam_search(policy.model, root, key, search)
        return plan.actions[0], jnp.isfinite(plan.scores).sum()

    found = [first_actions(agents[level].policy(), jax.random.key(seed)) for seed in range(4)]
    chex.assert_trees_all_equal(*found)
    assert found[0][1] == 1
