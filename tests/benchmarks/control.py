"""REINFORCE on CartPole, in environment steps per second with updates included, beside a plain snnTorch loop.

Both sides train the studies' agents from the same weights, with the same environment and encoder.
"""

import copy

import snntorch as snn
import torch
from timing import Row, fastest_seconds, print_timings

from neurodyn.environments.gym import CartPole
from neurodyn.rl.reinforce import Reinforce
from neurodyn.studies.rl import agents, leak_trials
from neurodyn.training.settings import ReinforceSettings

PLAIN = "Plain snnTorch"
STEPS = 1000
BALANCING_RETURN = 150


def train_plainly(model, task, settings):
    """A forward pass with its graph at each step, and one update per episode. Returns the steps taken."""
    env, optimiser = CartPole(), torch.optim.Adam(model.parameters(), settings.learning_rate)
    neurons = [module for module in model if isinstance(module, snn.SpikingNeuron)]
    steps = 0
    while steps < STEPS:
        observation, done, logarithms, rewards = env.reset(seed=steps)[0], False, [], []
        while not done:
            for layer in neurons:
                if not (task.stateful and rewards):
                    layer.reset_mem()
                for name in ("mem", "spk"):
                    if hasattr(layer, name):
                        setattr(layer, name, getattr(layer, name).detach())
            frames = observation[None, None] if task.stateful else task.encoder(observation[None])
            policy = torch.distributions.Categorical(logits=sum(map(model, torch.as_tensor(frames)))[0])
            action = policy.sample()
            observation, reward, terminated, truncated, _ = env.step(action.item())
            logarithms.append(policy.log_prob(action))
            rewards.append(reward)
            done = terminated or truncated
        for t in reversed(range(len(rewards) - 1)):
            rewards[t] += settings.discount * rewards[t + 1]
        returns = torch.tensor(rewards)
        optimiser.zero_grad()
        (-torch.stack(logarithms) @ ((returns - returns.mean()) / (returns.std() + 1e-8))).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.max_gradient_norm)
        optimiser.step()
        steps += len(rewards)
    return steps


def train_fused(model, task, settings):
    """Five times as many steps as the plain loop takes, so that setting up weighs little."""
    with Reinforce(model, task, settings) as learner:
        while learner.steps < 5 * STEPS:
            learner.learn(learner.collect())
        return learner.steps


def balance(model, task, settings):
    with Reinforce(model, task, settings) as learner:
        while learner.episodes < 6000 and (learner.episodes % 50 or learner.validate(5) < BALANCING_RETURN):
            learner.learn(learner.collect())


def row(work, model, task, settings, target):
    steps = {}

    def job(trainer):
        def run():
            torch.manual_seed(0)
            steps[trainer] = trainer(copy.deepcopy(model), task, settings)

        return run

    own, plain = fastest_seconds(job(train_fused), job(train_plainly), rounds=2)
    own, plain = own / steps[train_fused], plain / steps[train_plainly]
    notes = {"Steps per second": f"{1 / own:,.0f} against {1 / plain:,.0f}"}
    return Row(work, own, {PLAIN: plain}, {PLAIN: target}, notes=notes)


def cases():
    settings = ReinforceSettings(episodes=1, learning_rate=1e-3)
    yield (
        "Encoding level, 12-128-128-2",
        *agents.encoding_agent(agents.ENCODED_SNN, 2.0, 128, 0),
        settings,
        60,
    )
    for agent, name in ((agents.LEAKY, "Leaky"), (agents.RLEAKY, "RLeaky")):
        model, task = agents.leak_agent(agent, "cartpole", 0.9, 256, 0)
        settings = leak_trials.training_settings("cartpole", agent, 256, 0)
        yield f"Architecture level, `{name}` 4-256-256-2", model, task, settings, 25


def rows():
    """Episodes grow tenfold as an agent learns, which changes the share of time in updates."""
    for work, model, task, settings, target in cases():
        yield row(f"{work}, untrained", model, task, settings, target)
        balance(model, task, settings)
        yield row("The same, trained", model, task, settings, target)


if __name__ == "__main__":
    print_timings("REINFORCE on CartPole, per environment step", rows())
