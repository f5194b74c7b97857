"""Which array or column plays which role."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from dtjax.data.fields import normalise
from dtjax.errors import DtjaxError

type Columns = Mapping[str, str | Sequence[str]]
type Roles = Mapping[str, tuple[str, ...]]

# The usual names of each role, the most specific first.
_USUAL = {
    "observation": "observations observation obs states state state_feature",
    "action": "actions action acts act",
    "mask": "action_masks action_mask legal_actions_mask legal_action_mask infos_action_mask",
    "reward": "rewards reward rews rew",
    "next_observation": "",  # found from the observation's names
    "terminal": "terminals terminal terminations termination terminateds terminated is_terminal",
    "timeout": "timeouts timeout truncations truncation truncateds truncated",
    "done": "dones done is_done",
    "episode_end": "episode_terminals episode_ends episode_end is_last",
    "episode_start": "episode_starts episode_start is_first episode_offsets indices step_type",
    "episode": "episode_id episode_ids episode_index episode_idx episode_number episode episodes "
    "ep ep_id eps_id trajectory_id trajectory traj_id traj",
    "env": "env_id env_index env_idx worker_id worker",
    "step": "step_index step_id step timestep time_step transition_number frame_index t",
    "time": "timestamp timestamps time_stamp datetime date_time time date",
    "instruction": "instruction language_instruction",
    "held_out": "held_out",
}
VALUES = ("observation", "action", "reward")
FLAGS = ("terminal", "timeout", "done")
MARKS = (*FLAGS, "episode_end", "episode_start")
IDS = ("env", "episode")
FORMULA = "formula"  # the role of what a reward's formula reads
_WIDE = ("observation", "action", "mask")  # these are found as several columns
_SEVERAL = (*_WIDE, *IDS, "next_observation", "time")
_LETTERS = {"observation": "s o", "action": "a", "reward": "r"}
_OTHER_STEP = re.compile(r"(^|_)(next|prev|previous)(_|$)")
_LATER = re.compile(r"(^|_)(next|new|prime|tp1)(?=_|$)")
_ABOUT_AN_ACTION = re.compile(
    r"(^|_)((log_?)?prob[a-z]*|logp[a-z]*|logits?|masks?|names?|labels?|dists?|distributions?"
    r"|values?|entropy)(_|\d|$)"
)


@dataclasses.dataclass(frozen=True)
class Naming:
    """What the user said about names."""

    given: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each role's patterns
    in_formula: tuple[str, ...] | None = None

    @staticmethod
    def of(columns: Columns | None, in_formula: tuple[str, ...] | None = None) -> Naming:
        given = {}
        for role, patterns in (columns or {}).items():
            if role not in _USUAL:
                raise DtjaxError(
                    f"There is no role '{role}' to map; use one of {', '.join(_USUAL)}."
                )
            listed = patterns.split(",") if isinstance(patterns, str) else map(str, patterns)
            given[role] = tuple(pattern.strip() for pattern in listed if pattern.strip())
        if in_formula is not None:
            if given.get("reward"):
                raise DtjaxError("Give the reward as a column or as a formula, but not as both.")
            given["reward"] = ()
        return Naming(tuple(given.items()), in_formula)

    def gives(self, role: str) -> bool:
        return role in dict(self.given)

    def assuming(self, roles: Roles) -> Naming:
        """With a format's own roles, where the user named none."""
        return dataclasses.replace(self, given=tuple((dict(roles) | dict(self.given)).items()))

    def roles(self, names: Sequence[str], heads: Sequence[str] | None = None) -> Roles:
        """The names of each role that has any. `heads` are the top-level keys of nested names."""
        return _roles(self, tuple(names), tuple(heads or names))

    def check(self, roles: Roles, names: Sequence[str]) -> None:
        listed = ", ".join(map(str, names[:30])) + (", ..." if len(names) > 30 else "")
        wanted = [(role, each) for role, patterns in self.given for each in patterns]
        for role, pattern in wanted + [(FORMULA, each) for each in self.in_formula or ()]:
            if not matching(names, pattern):
                raise DtjaxError(
                    f"the {role}'s '{pattern}' is none of its names [{listed}]; correct it."
                )
        for role in VALUES[:2]:
            if role not in roles:
                raise DtjaxError(
                    f"the layout is unknown, as no {role} was found among [{listed}]; "
                    f"name it, as in --columns {role}=NAME."
                )
        for role, found in roles.items():
            if len(found) > 1 and role not in (*_SEVERAL, FORMULA):
                raise DtjaxError(
                    f"both '{found[0]}' and '{found[1]}' could be the {role}; rename or remove one."
                )


def matching(names: Sequence[str], pattern: str) -> list[str]:
    """The name itself, however it is spelt; or else what lies under it; or else by wildcards."""
    folded = pattern.strip().casefold()
    for matches in (
        lambda name: name == pattern,
        lambda name: name.strip().casefold() == folded,
        lambda name: name.casefold().startswith((f"{folded}/", f"{folded}[")),
        lambda name: fnmatchcase(name.strip().casefold(), folded),
        lambda name: "*" not in pattern and normalise(name) == normalise(pattern),
    ):
        if found := list(filter(matches, names)):
            return found
    return []


@functools.lru_cache(maxsize=256)  # every episode of a set asks again
def _roles(naming: Naming, names: tuple[str, ...], heads: tuple[str, ...]) -> Roles:
    roles = {
        role: [name for pattern in patterns for name in matching(names, pattern)]
        for role, patterns in naming.given
    }
    taken = {name for found in roles.values() for name in found}
    head_of = {name: head for name, head in zip(names, heads, strict=True) if name not in taken}
    later = _later(list(dict.fromkeys(heads)))
    free = [head for head in dict.fromkeys(head_of.values()) if head not in later]
    for role in _USUAL:
        if role not in roles:
            found = _usual(free, role) or _usual(list(head_of), role) * (role == "mask")
            roles[role] = [
                name for top in found for name in head_of if top in (head_of[name], name)
            ]
    if not naming.gives("next_observation"):
        roles["next_observation"] = _successors(roles["observation"], head_of, later)
    roles[FORMULA] = [n for each in naming.in_formula or () for n in matching(names, each)[:1]]
    return {role: tuple(dict.fromkeys(found)) for role, found in roles.items() if found}


def _later(names: list[str]) -> dict[str, str]:
    """Names of what comes a step later, each with the plain name of what it follows."""
    plain, found = {normalise(name) for name in names}, {}
    for name in names:
        own = normalise(name)
        present = _LATER.sub("", own).strip("_")
        marked = re.search(r"['\u2032]", name) or (name[-1:] == "_" and name[:-1] in names)
        usual = present in _USUAL["observation"].split()
        if marked or (present != own and (present in plain or usual)):
            found[name] = present
    return found


def _successors(observed: list[str], head_of: dict[str, str], later: dict[str, str]) -> list[str]:
    """One name for each of `observed`, or none at all."""
    usual = _USUAL["observation"].split()

    def key(name: str) -> str:
        head, _, rest = name.partition("/")
        return f"{'obs' if normalise(head) in usual else normalise(head)}/{normalise(rest)}"

    offered = {
        key(later[head] + name.removeprefix(head)): name
        for name, head in reversed(head_of.items())
        if head in later
    }
    found = [offered.get(key(name)) or offered.get(key(normalise(name)), "") for name in observed]
    return found if all(found) else []


def _usual(names: list[str], role: str) -> list[str]:
    plain = {name: normalise(name) for name in names}
    words = _USUAL[role].split()
    if role == "time" and {"date", "time"} <= set(plain.values()):
        return [name for name in names if plain[name] in ("date", "time")]
    for word in words + _LETTERS.get(role, "").split():
        if role not in _WIDE:
            found = [name for name in names if plain[name] == word]
        else:
            tail = r"(_?\d+|_.+)?" if word in words else r"(_?\d+|_t)?"
            found = [name for name in names if re.fullmatch(word + tail, plain[name])]
            found = [name for name in found if not _OTHER_STEP.search(plain[name])]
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
