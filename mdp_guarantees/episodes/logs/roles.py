"""The roles that a log's columns or arrays play, and the names that they usually go by."""

from collections.abc import Mapping, Sequence

from mdp_guarantees.errors import check_choice
from mdp_guarantees.files.columns import name_key

#: The names for each role, the likeliest first. For a vector, each also serves as a prefix.
SYNONYMS = {
    "episode": (
        *("episode", "episode_id", "episode_index", "episode_idx", "episode_number"),
        *("episode_num", "episode_no", "episodes", "ep", "ep_id", "eps_id", "trajectory"),
        *("trajectory_id", "traj", "traj_id", "rollout", "rollout_id", "trial", "run", "run_id"),
    ),
    "step": (
        *("step", "episode_step", "step_index", "step_idx", "step_id", "step_number", "step_num"),
        *("step_no", "timestep", "t", "frame_index", "frame", "steps", "timesteps", "time"),
    ),
    "reward": ("reward", "rewards", "step_reward", "rew", "rews", "r", "next_reward"),
    "terminated": (
        *("terminated", "terminateds", "termination", "terminations", "is_terminated"),
        *("terminal", "terminals", "is_terminal"),
    ),
    "truncated": (
        *("truncated", "truncateds", "truncation", "truncations", "is_truncated", "timeout"),
        *("timeouts", "timelimit_truncated", "info_timelimit_truncated"),
    ),
    "done": ("done", "dones", "is_done", "is_last", "next_done"),
    "obs": ("obs", "observation", "observations", "state", "states"),
    "next_obs": (
        *("next_obs", "next_observation", "next_observations", "next_state", "next_states"),
        *("new_obs", "obs_next", "observation_next", "state_next"),
    ),
    "action": ("action", "actions", "act", "acts"),
}
VECTORS = ("obs", "next_obs", "action")

Columns = Mapping[str, str | Sequence[str] | None]
#: For the roles that the user named, the names; none means that the log has no such column.
Named = Mapping[str, Sequence[str]]


def check_columns(columns: Columns | None) -> Named:
    """Return the `columns` argument with a list of names for each role."""
    if not isinstance(columns, Mapping | None):
        raise ValueError(f'columns={columns!r} must be a dict, such as {{"reward": "profit"}}.')
    spellings = {name_key(name): role for role, names in SYNONYMS.items() for name in names}
    named = {}
    for typed, value in (columns or {}).items():
        role = check_choice("A column's role", spellings.get(name_key(typed), typed), SYNONYMS)
        if isinstance(value, str):
            value = value.split(",") if role in VECTORS else [value]
        names = [] if value is None else value
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"columns[{typed!r}]={value!r} must be the name of a column.")
        named[role] = [name.strip() for name in names if name.strip()]
        if len(named[role]) > 1 and role not in VECTORS:
            raise ValueError(f"columns[{typed!r}]={value!r} must name one column.")
    return named


def how_to_name(role: str) -> str:
    """Say how to name the column for a role."""
    value = "NAME,NAME" if role in VECTORS else "NAME"
    return f'Name it with --column {role}={value}, or columns={{"{role}": "{value}"}}.'


def no_steps(path: str, what: str) -> ValueError:
    """Refuse one of Stable-Baselines3's summaries."""
    return ValueError(
        f"{path} is {what} of Stable-Baselines3. It has each episode's total, but no starts and "
        "no step rewards, which a band needs. Run the agent instead: mdp-guarantees run --env "
        "ENV_ID --policy agent.zip, or collect(env, policy=agent)."
    )
