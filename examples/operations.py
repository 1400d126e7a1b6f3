"""Fit, decide, run, alarm, refit: a river in which tamarisk seeds begin to arrive from outside.

Then a shaky pilot balances a pole, and a steady one takes over at an early warning.

python examples/operations.py
"""

import itertools

import gymnasium as gym

import mdp_guarantees as mg


def policy(observation):
    """Replant the invaded edge that is farthest upstream."""
    invaded = (observation == 2).nonzero()[0]
    return 15 + int(invaded[-1]) if len(invaded) else 0


def prepare(scenario, at_least, seed):
    """Fit a gate, and a band for the starts that it lets through."""
    # The band must be calibrated on the kind of episode that will run, and on other episodes
    # than the gate was.
    episodes = mg.collect(scenario, 1200, policy=policy, horizon=12, seed=seed)
    for_gate, for_band = episodes.split(n_test=500)
    gate = mg.fit_gate(for_gate, at_least=at_least, risk=0.1)
    model = mg.fit(for_band[gate.accepts(for_band)], method="tight", side="lower")
    print(f"Fitted on {scenario}. {gate.promise}\n{model.promise}")
    return gate, model


def operate(world, gate, watcher, seeds):
    """Run each start that gets go, until the watcher declares drift."""
    runs = rejected = alarms = 0
    for seed in seeds:
        observation, _ = world.reset(seed=seed)
        (decision,) = gate.decide([observation])
        if not decision:
            rejected += 1
            if rejected == 1:
                print(f"  {decision}")
            continue
        watcher.reset(observation)
        for _ in range(gate.horizon):
            observation, reward, terminated, _, _ = world.step(policy(observation))
            status = watcher.step(observation, reward, terminated=terminated)
        runs += 1
        if status.alarm:
            alarms += 1
            if alarms == 1:
                print(f"  {status.alarm}")
        if status.drifted:
            break
    print(f"  {rejected} starts rejected, {runs} run, {alarms} alarms. {watcher.drift}\n")


def shaky(observation):
    """Balance by the pole's angle alone, so that its swings grow."""
    return int(observation[2] > 0)


def steady(observation):
    """The fallback: say, a costlier controller or a person."""
    return int(observation[2] + 0.3 * observation[3] + 0.02 * observation[1] > 0)


def balance(env, seed, fallback):
    """Play one episode, and say whether the pole fell and whether there was a warning."""
    observation, info = env.reset(seed=seed)
    pilot, fell = shaky, False
    for _ in range(35):
        observation, _, fell, _, info = env.step(pilot(observation))
        if fell:
            break
        if fallback and info["guarantee"].warning and pilot is shaky:
            pilot = fallback
            env.hand_over()
    return fell, info["guarantee"].warning


def take_over(n=200):
    """Play the same starts without and with the fallback."""
    episodes = mg.collect("CartPole-v1", 600, policy=shaky, horizon=35)
    upright = {"behavior": "obs:2", "at_least": -0.2094, "at_most": 0.2094, "when": "throughout"}
    warning = mg.fit_early_warning(episodes, **upright, false_alarm_rate=0.1)
    print(warning.promise)
    results = []
    for fallback in (None, steady):
        env = mg.Monitor(gym.make("CartPole-v1"), None, early_warning=warning, policy=shaky)
        results.append([balance(env, seed, fallback) for seed in range(n)])
    alone, helped = (sum(fell for fell, _ in runs) for runs in results)
    needless = sum(bool(warned) and not fell for fell, warned in results[0])
    print(f"  {next(warned for _, warned in results[0] if warned)}")
    print(
        f"  The pole fell in {alone} of {n} episodes, and in {helped} with the fallback: "
        f"{alone - helped} failures avoided, for {needless} needless takeovers."
    )


def main():
    seeds = itertools.count()
    calm = gym.make("mdp_guarantees/Tamarisk-v0")
    changed = gym.make("mdp_guarantees/TamariskArrivals-v0")

    gate, model = prepare("tamarisk", at_least=-150, seed=0)
    watcher = mg.Watcher(model, gate=gate, policy=policy)
    print("\nThe river as it was:")
    operate(calm, gate, watcher, itertools.islice(seeds, 100))
    print("Seeds begin to arrive, and nobody tells the watcher:")
    operate(changed, gate, watcher, itertools.islice(seeds, 100))

    # The river now costs more to keep, so the goal is eased too.
    gate, model = prepare("tamarisk-arrivals", at_least=-400, seed=1)
    print("\nAfter the refit:")
    operate(
        changed, gate, mg.Watcher(model, gate=gate, policy=policy), itertools.islice(seeds, 100)
    )

    print("A pole, and a fallback that takes over at the early warning:")
    take_over()


if __name__ == "__main__":
    main()
