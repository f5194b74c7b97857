"""Which array or column plays which role."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from dtjax.errors import DtjaxError

Columns = Mapping[str, str | Sequence[str]]

# The usual names of each role, the most specific first.
_USUAL = {
    "observation": "observations observation obs states state state_feature",
    "action": "actions action acts act",
    "mask": "action_masks action_mask legal_actions_mask legal_action_mask",
    "reward": "rewards reward rews rew",
    "terminal": "terminals terminal terminations termination terminated is_terminal",
    "timeout": "timeouts timeout truncations truncation truncated",
    "done": "dones done is_done",
    "episode_end": "episode_terminals episode_ends episode_end is_last",
    "episode_start": "episode_starts episode_start is_first",
    "episode": "episode_id episode_ids episode_index episode_idx episode_number episode episodes "
    "ep ep_id eps_id trajectory_id trajectory traj_id traj",
    "env": "env_id env_index env_idx worker_id worker",
    "step": "step_index step_id step timestep time_step transition_number frame_index t",
}
_WIDE = ("observation", "action", "mask")  # these may have several columns
_LETTERS = {"observation": "s o", "action": "a", "reward": "r"}
_NOT_A_VALUE = re.compile(r"(^|_)(next|prev|previous)(_|$)")
_ABOUT_AN_ACTION = re.compile(r"prob|logp|logit|mask|name|label|dist|value|entropy")


def normalise(name: object) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z])(?=ID$|Id$)", "_", str(name))
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def find_roles(available: Iterable[str], columns: Columns | None = None) -> dict[str, list[str]]:
    """The names for each role that has any. `columns` overrides the usual names."""
    names, roles = list(available), {}
    for role, patterns in (columns or {}).items():
        if role not in _USUAL:
            raise DtjaxError(f"There is no role '{role}' to map; use one of {', '.join(_USUAL)}.")
        wanted = patterns.split(",") if isinstance(patterns, str) else patterns
        roles[role] = [name for pattern in wanted for name in _matching(names, pattern)]
    free = [name for name in names if not any(name in taken for taken in roles.values())]
    for role in _USUAL:
        if role not in roles:
            roles[role] = list(_usual(tuple(free), role))
    return {role: found for role, found in roles.items() if found}


def require_roles(
    roles: Mapping[str, list[str]], available: Sequence[str], columns: Columns | None
) -> None:
    listed = ", ".join(map(str, available[:20])) + (", ..." if len(available) > 20 else "")
    for role in dict.fromkeys([*(columns or {}), "observation", "action", "reward"]):
        if role not in roles:
            raise DtjaxError(
                f"the layout is unknown, as no {role} was found among [{listed}]; "
                f"name it, as in --columns {role}=NAME."
            )
    for role, found in roles.items():
        if len(found) > 1 and role not in (*_WIDE, "episode"):
            raise DtjaxError(
                f"both '{found[0]}' and '{found[1]}' could be the {role}; rename or remove one."
            )


def _matching(names: list[str], pattern: str) -> list[str]:
    pattern = pattern.strip().casefold()
    exact = [name for name in names if name.strip().casefold() == pattern]
    return exact or [name for name in names if fnmatchcase(name.strip().casefold(), pattern)]


@functools.lru_cache(maxsize=256)  # every episode of a set asks again
def _usual(names: tuple[str, ...], role: str) -> list[str]:
    plain = {name: normalise(name) for name in names}
    words = _USUAL[role].split()
    for word in words + _LETTERS.get(role, "").split():
        if role not in _WIDE:
            found = [name for name in names if plain[name] == word]
        else:
            tail = r"(_?\d+|_.+)?" if word in words else r"(_?\d+|_t)?"
            found = [name for name in names if re.fullmatch(word + tail, plain[name])]
            found = [name for name in found if not _NOT_A_VALUE.search(plain[name])]
            if role == "action":
                found = [name for name in found if not _ABOUT_AN_ACTION.search(plain[name])]
            found = [name for name in found if plain[name] == word] or _in_order(found, plain)
        if found:
            return found
    return []


def _in_order(names: list[str], plain: dict[str, str]) -> list[str]:
    """obs_2 comes before obs_10, wherever the file has them. Other names keep the file's order."""
    parts = [re.fullmatch(r"(.*?)(\d+)", plain[name]) for name in names]
    numbered = [part for part in parts if part]
    if len(numbered) < len(names) or len({part[1] for part in numbered}) > 1:
        return names
    return [name for _, name in sorted(zip((int(p[2]) for p in numbered), names, strict=True))]
