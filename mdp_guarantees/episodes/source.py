"""Where episodes came from: the part of a model card that describes env and policy."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from numpy.typing import ArrayLike

from mdp_guarantees.envs.domain import describe_domain, rebuild_domain
from mdp_guarantees.episodes.features import Encoder
from mdp_guarantees.errors import warn
from mdp_guarantees.files.references import as_function, name_of
from mdp_guarantees.storage.card import SourceKeys

#: A function from a raw observation to start features, or `file.py:name` of one.
FeaturesLike = Callable[..., ArrayLike] | str

_SAME_RATE = 0.02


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
        doubted: The episodes were seen not to be independent draws alike; `note` says how.
        seeded: Each episode was reset with a seed of its own, which its id gives.
        batched: The policy was given batches of observations.
        reset_options: What every reset was given, as for episodes that all play one start.
        columns: The log's columns that the user named, by role; none for a role that it lacks.
        time_step: The seconds between steps that a log was resampled to.
        step_seconds: The usual seconds between the steps of a log that has a clock.
    """

    env: str
    encoder: Encoder
    env_id: str | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    rebuildable: bool = False
    altered: bool = False
    logged: bool = False
    policy: str = "unknown"
    policy_fingerprint: str | None = None
    deterministic: bool | None = None
    seed: int | None = None
    note: str = ""
    doubted: bool = False
    seeded: bool = False
    batched: bool = False
    reset_options: Mapping[str, object] = field(default_factory=dict)
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    time_step: float | None = None
    step_seconds: float | None = None

    def describe(self) -> SourceKeys:
        """Return the stored form."""
        return {
            "env": self.env,
            "env_id": self.env_id,
            "options": dict(self.options),
            "wrappers": self.wrappers,
            "rebuildable": self.rebuildable,
            "altered": self.altered,
            "logged": self.logged,
            "policy": self.policy,
            "policy_fingerprint": self.policy_fingerprint,
            "deterministic": self.deterministic,
            "seed": self.seed,
            "note": self.note,
            "doubted": self.doubted,
            "seeded": self.seeded,
            "batched": self.batched,
            "reset_options": dict(self.reset_options),
            "columns": {role: tuple(names) for role, names in self.columns.items()},
            "time_step": self.time_step,
            "step_seconds": self.step_seconds,
            "domain": {
                "kind": self.encoder.domain.kind,
                "settings": self.encoder.domain.settings(),
            },
            "features": self.encoder.function_name,
            "records_features": self.encoder.records_features,
        }

    @classmethod
    def rebuild(cls, keys: SourceKeys, features: FeaturesLike | None = None) -> "Source":
        """Undo `describe`, with the user's features function given again if there was one."""
        function = None if features is None else as_function("features", features)
        if function is not None:
            check_same_function("features", keys["features"], function)
        domain = rebuild_domain(keys["domain"])
        return cls(
            env=keys["env"],
            encoder=Encoder(domain, function, keys["features"], keys["records_features"]),
            env_id=keys["env_id"],
            options=keys["options"],
            wrappers=keys["wrappers"],
            rebuildable=keys["rebuildable"],
            altered=keys["altered"],
            logged=keys["logged"],
            policy=keys["policy"],
            policy_fingerprint=keys["policy_fingerprint"],
            deterministic=keys["deterministic"],
            seed=keys["seed"],
            note=keys["note"],
            doubted=keys["doubted"],
            seeded=keys["seeded"],
            batched=keys["batched"],
            reset_options=keys["reset_options"],
            columns=keys["columns"],
            time_step=keys["time_step"],
            step_seconds=keys["step_seconds"],
        )

    @property
    def reset_words(self) -> str:
        """Spell the options of every reset, as in "start=IIINEIE"; empty if there were none."""
        return ", ".join(f"{name}={value}" for name, value in self.reset_options.items())

    def doubting(self, *doubts: str) -> "Source":
        """Warn of each sign of a broken assumption that is not empty, and keep it on record."""
        found = list(filter(None, doubts))
        for doubt in found:
            warn(doubt)
        note = " ".join([self.note, *found]).strip()
        return replace(self, note=note, doubted=True) if found else self

    def warn_if_other(self, other: "Source") -> bool:
        """Warn if what was fitted here is used on another env, policy or clock; say if it is."""
        other_env, changes = self.warn_if_other_env(other), list(self._changes(other))
        for was, now, fix in changes:
            warn(
                f"This was calibrated on {was} but is used with {now}, so the guarantee does not "
                f"carry over. {fix}".strip()
            )
        return other_env or bool(changes)

    def warn_if_other_env(self, other: "Source") -> bool:
        """As `warn_if_other`, where only the starts are used, so the policy does not matter."""
        if self.logged or other.logged:
            # A log says at most which env it is from.
            if not (self.env_id and other.env_id) or self.env_id == other.env_id:
                return False
            was, used = self.env_id, other.env_id
        elif self._env_identity() == other._env_identity():
            return False
        elif self.env == other.env and self.env_id != other.env_id:  # A name that moved on.
            was, used = str(self.env_id), str(other.env_id)
        else:
            was, used = self.env, other.env + " with other settings" * (other.env == self.env)
        warn(
            f"This was calibrated on {was} but is used on {used}, so the guarantee does "
            f"not carry over. {self.encoder.domain.mismatch(other.encoder.domain)}".strip()
        )
        return True

    def _changes(self, other: "Source") -> Iterator[tuple[str, str, str]]:
        """Yield what the fit had, what `other` has in its place, and any fix."""
        marks = self.policy_fingerprint, other.policy_fingerprint
        if all(marks) and marks[0] != marks[1]:
            yield f"the policy {self.policy} ({marks[0]})", f"{other.policy} ({marks[1]})", ""
        if not (self.logged or other.logged) and self.reset_options != other.reset_options:
            was, now = (f"resets with {one.reset_words or 'no options'}" for one in (self, other))
            yield was, now, "Fit on episodes that start as these do."
        fit, new = self.step_seconds, other.step_seconds
        if fit and new and not math.isclose(fit, new, rel_tol=_SAME_RATE):
            fix = f"Read both with time_step={fit:.3g} (--time-step), so that steps are alike."
            yield f"steps of {fit:.3g} s", f"steps of {new:.3g} s", fix
        for role in ("reward", "success") if self.logged and other.logged else ():
            named, used = self.columns.get(role), other.columns.get(role)
            if named and not used:
                fix = f"If this log has it too, read it with columns={{{role!r}: {named[0]!r}}}."
                yield f"the column {named[0]} as the {role}", f"a log's usual {role} column", fix

    def _env_identity(self) -> str:
        domain = describe_domain(self.encoder.domain)
        built_in = domain["kind"] != "spaces"  # Its settings then say all that id and options do.
        made = () if built_in else (self.env_id or self.env, self.options)
        return json.dumps([domain, made, self.wrappers], sort_keys=True)


def check_same_function(argument: str, recorded: str | None, given: Callable[..., object]) -> None:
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
