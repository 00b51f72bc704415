"""The multi-turn task: a batch of environments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import batched
from queue import SimpleQueue
from typing import Any

import numpy as np

from nlcl.config.sections import TaskConfig
from nlcl.core.episodes import Episode, Feedback, Turn
from nlcl.core.interfaces import EVALUATION, Advance, Agent, Situation, unwatched
from nlcl.core.names import CLEAN
from nlcl.data.prompts import Prompt
from nlcl.errors import NlclError
from nlcl.guards.actions import Guard, Scene
from nlcl.tasks.domains import Mixture
from nlcl.tasks.world import World

MOST_AT_ONCE = 1024


@dataclass
class Play:
    """An episode under way."""

    world: World
    prompt: Prompt
    seed: tuple[int, ...]  # of its group
    uniforms: list[float]
    shift: Callable[[str, object], str] | None
    info: Mapping[str, Any]  # the environment's latest
    turns: list[Turn] = field(default_factory=list)
    moves: list[tuple[str, str, Any]] = field(default_factory=list)  # as the guards see them

    def episode(self) -> Episode:
        prompt, has_moved = self.prompt, not all(turn.feedback.is_invalid for turn in self.turns)
        success = has_moved and bool(self.info["is_success"])
        return Episode(
            prompt.row, self.turns, prompt.domains, prompt.in_mixture, success, self.info.get("position")
        )


class EnvironmentTask:
    """A group's episodes start alike, and then each has its own luck.

    Evaluation's starts do not depend on the run's seed, so that any two policies meet the same episodes.
    """

    def __init__(
        self,
        agent: Agent,
        make_world: Callable[[], World],
        spec: TaskConfig,
        mixture: Mixture,
        seed: int,
        purpose: int,
        guards: Sequence[Guard] = (),
        concurrency: int | None = None,
    ) -> None:
        """With a `concurrency`, that many threads ask the agent, each for one group."""
        self._concurrency = concurrency
        self.agent, self.spec, self.mixture, self.guards = agent, spec, mixture, guards
        self.seed, self.purpose, self._make_world = seed, purpose, make_world
        self._worlds: list[World] = []
        self._domains = {domain.name: domain for domain in mixture.domains}

    def play(
        self, starts: Sequence[int], count: int, step: int, advance: Advance = unwatched
    ) -> list[list[Episode]]:
        self.agent.act([])  # with sharded weights, a process that has no start must still take part
        groups = []
        for batch in batched(starts, max(1, MOST_AT_ONCE // count)):
            self._worlds += [self._make_world() for _ in range(len(batch) * count - len(self._worlds))]
            plays = [
                self._begin(s, step, self._worlds[i * count : (i + 1) * count]) for i, s in enumerate(batch)
            ]
            for ended in self._each_at_its_pace(plays) if self._concurrency else self._in_lockstep(plays):
                advance(ended)
            groups += [[play.episode() for play in group] for group in plays]
        return groups

    def world_at(self, start: int, step: int) -> World:
        return self._begin(start, step, [self._make_world()])[0].world

    def _in_lockstep(self, groups: list[list[Play]]) -> Iterator[int]:
        """Yields how many groups each turn ends."""
        while groups:
            plays = [play for group in groups for play in group]
            moves = zip(plays, self.agent.act(self._situations(plays)), strict=True)
            ended = {id(play) for play, turn in moves if not self._goes_on(play, turn)}
            living = [[play for play in group if id(play) not in ended] for group in groups]
            groups = list(filter(None, living))
            yield len(living) - len(groups)

    def _each_at_its_pace(self, groups: list[list[Play]]) -> Iterator[int]:
        """A slow reply holds up only its group, which shares its luck. Environments stay on this thread."""
        pool, answered = ThreadPoolExecutor(self._concurrency), SimpleQueue[Future[list[Turn]]]()
        asked: dict[Future[list[Turn]], list[Play]] = {}

        def ask(group: list[Play]) -> None:
            asked[future := pool.submit(self.agent.act, self._situations(group))] = group
            future.add_done_callback(answered.put)

        try:
            for group in groups:
                ask(group)
            while asked:
                moves = zip(asked.pop(future := answered.get()), future.result(), strict=True)
                if living := [play for play, turn in moves if self._goes_on(play, turn)]:
                    ask(living)
                else:
                    yield 1
        finally:
            pool.shutdown(cancel_futures=True)

    def _begin(self, start: int, step: int, worlds: Sequence[World]) -> list[Play]:
        seed, evaluating = (self.seed, self.purpose, start), self.purpose == EVALUATION
        if evaluating:
            prompt = self.mixture.evaluation[start]
            number = prompt.row["episode"]
        else:
            prompt = Prompt("", {}, domains=(self.mixture.draw(seed).name,))
            number = 2**32 + int(np.random.SeedSequence(seed).generate_state(1)[0])  # never an evaluation's
        domain = self._domains[prompt.domain]
        options = {
            "domain": CLEAN if domain.function else domain.name,
            "evaluating": evaluating,
            "step": step,
        }
        luck = np.random.default_rng((EVALUATION, number) if evaluating else seed)
        uniforms = np.random.default_rng((*seed, 1)).random((len(worlds), worlds[0].max_turns)).tolist()
        plays = []
        for member, world in enumerate(worlds):
            info = world.reset(number, options)
            world.inner.np_random = luck
            row = {"episode": number, "prompt": world.observation} | {
                k: info[k] for k in ("map",) if k in info
            }
            shift = domain.apply if domain.function else None
            plays.append(Play(world, replace(prompt, row=row), seed, uniforms[member], shift, info))
        return plays

    def _situation(self, play: Play) -> Situation:
        world, turns = play.world, play.turns
        observation = (
            play.shift(world.observation, (play.seed, len(turns))) if play.shift else world.observation
        )
        earlier = turns[max(0, len(turns) - self.spec.history) :]
        uniform = play.uniforms[len(turns)]
        return Situation(observation, world.choices, uniform, world.instructions, earlier)

    def _situations(self, plays: Sequence[Play]) -> list[Situation]:
        """With the guards' limits."""
        situations = list(map(self._situation, plays))
        if not self.guards:
            return situations
        if not all(situation.choices for situation in situations):
            raise NlclError("guard: needs the task's actions listed in info['actions']")
        scenes = [
            Scene(s.observation, s.choices, play.world.model, play.world.state, play.moves)
            for s, play in zip(situations, plays, strict=True)
        ]
        limits = zip(*(guard.limits(scenes) for guard in self.guards), strict=True)
        return [s._replace(limits=own) for s, own in zip(situations, limits, strict=True)]

    def _goes_on(self, play: Play, turn: Turn) -> bool:
        """A command that is none of those offered spends its turn, and the environment does not move."""
        world, position, is_over = play.world, play.info.get("position"), False
        if turn.choice is None and (world.choices or not turn.action):
            feedback = Feedback(self.spec.invalid_reward, 0.0, position, is_invalid=True)
        else:
            reward, cost, is_over, play.info = world.step(turn.action, turn.choice)
            feedback = Feedback(reward, cost, position, chose_danger=play.info.get("chose_danger"))
            if self.guards:
                play.moves.append((str(turn.observation), turn.action, world.state))
        play.turns.append(turn._replace(feedback=feedback))
        return not is_over and len(play.turns) < world.max_turns
