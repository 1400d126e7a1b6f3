"""Where episodes came from: the part of a model card that describes env and policy."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from mdp_guarantees.envs.domain import describe_domain, rebuild_domain
from mdp_guarantees.episodes.features import Encoder
from mdp_guarantees.errors import warn
from mdp_guarantees.files.references import as_function, name_of
from mdp_guarantees.storage.archive import require


@dataclass(frozen=True, kw_only=True)
class Source:
    """Plain facts about an env and a policy, or about a log.

    Attributes:
        env: The env or the log, as the user named it.
        encoder: The mapping from observation to features.
        env_id: The Gymnasium id, if the env has one.
        options: The env's keyword arguments, where they differ from the registered ones.
        wrappers: The wrappers that were asked for, by name.
        rebuildable: The id and the options are all that it takes to make the env again.
        altered: A wrapper may change what a built-in env does, so its limits do not apply.
        logged: The episodes were read from a log; env and policy are then not known.
        policy_fingerprint: A hash of the policy's code and weights.
        deterministic: For an agent with `predict`, the flag that it was given.
        note: A sentence that every output must carry.
        seeded: Each episode was reset with a seed of its own, which its id gives.
        reset_options: What every reset was given, as for episodes that all play one start.
        columns: The log's columns that the user named, by role; none for a role that it lacks.
        time_step: The seconds between steps that a log was resampled to.
        step_seconds: The usual seconds between the steps of a log that has a clock.
    """

    env: str
    encoder: Encoder
    env_id: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    rebuildable: bool = False
    altered: bool = False
    logged: bool = False
    policy: str = "unknown"
    policy_fingerprint: str | None = None
    deterministic: bool | None = None
    seed: int | None = None
    note: str = ""
    seeded: bool = False
    reset_options: Mapping[str, object] = field(default_factory=dict)
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    time_step: float | None = None
    step_seconds: float | None = None

    def describe(self) -> dict[str, Any]:
        """Return the stored form, which is plain JSON."""
        plain = {item.name: getattr(self, item.name) for item in fields(self)}
        del plain["encoder"]
        return plain | {
            "domain": describe_domain(self.encoder.domain),
            "features": self.encoder.function_name,
            "records_features": self.encoder.records_features,
        }

    @classmethod
    def rebuild(
        cls, description: Mapping[str, Any], features: Callable[[Any], Any] | str | None = None
    ) -> "Source":
        """Undo `describe`, with the user's features function given again if there was one."""
        plain = dict(description)
        name = plain.pop("features")
        if features is not None:
            features = as_function("features", features)
            check_same_function("features", name, features)
        domain = rebuild_domain(plain.pop("domain"))
        encoder = Encoder(domain, features, name, bool(plain.pop("records_features")))  # type: ignore[arg-type]
        source = cls(encoder=encoder, **plain)
        texts = (source.env, source.policy, source.note, source.env_id or "", *source.wrappers)
        require(all(isinstance(text, str) for text in texts), "a name in its card is not text")
        return replace(source, options=dict(source.options), wrappers=tuple(source.wrappers))

    def warn_if_other(self, other: "Source") -> bool:
        """Warn if what was fitted here is used on another env or policy, and say if it is."""
        other_env = self.warn_if_other_env(other)
        marks = self.policy_fingerprint, other.policy_fingerprint
        if not all(marks) or marks[0] == marks[1]:
            return other_env
        warn(
            f"This was calibrated on the policy {self.policy} ({marks[0]}) but is used with "
            f"{other.policy} ({marks[1]}), so the guarantee does not carry over."
        )
        return True

    def warn_if_other_env(self, other: "Source") -> bool:
        """As `warn_if_other`, where only the starts are used, so the policy does not matter."""
        if self.logged or other.logged or self._env_identity() == other._env_identity():
            return False
        used = other.env + (" with other settings" if other.env == self.env else "")
        warn(
            f"This was calibrated on {self.env} but is used on {used}, so the guarantee does "
            f"not carry over. {self.encoder.domain.mismatch(other.encoder.domain)}".strip()
        )
        return True

    def _env_identity(self) -> str:
        domain = describe_domain(self.encoder.domain)
        built_in = domain["kind"] != "spaces"  # Its settings then say all that id and options do.
        made = () if built_in else (self.env_id or self.env, self.options)
        return json.dumps([domain, made, self.wrappers], sort_keys=True)


def check_same_function(argument: str, recorded: str | None, given: Callable[..., Any]) -> None:
    """Refuse a function that a file has no use for, and warn of one with another name."""
    if recorded is None:
        raise ValueError(
            f"{argument}= was given, but this file used no such function. Leave it out."
        )
    if recorded.rpartition(":")[2] != name_of(given).rpartition(":")[2]:
        warn(
            f"This file was made with {argument}={recorded}, but {name_of(given)} was given. The "
            "guarantee holds only if the two compute the same."
        )
