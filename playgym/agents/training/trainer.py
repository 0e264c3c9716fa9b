"""One training session: behaviour cloning, RL updates, evaluation and checkpointing."""

import io
import sys
import time
from collections import deque
from functools import partial
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize

from playgym.agents.env_config import MAX_STEPS
from playgym.agents.training.imitation import DemonstrationDataset, run_behavior_cloning
from playgym.agents.training.learning_curve import plot_learning_curves
from playgym.agents.training.model import build_model, get_weights, load_optimizer, load_weights
from playgym.agents.training.rollout_worker import EpisodeSummary
from playgym.agents.training.rollouts import collect_rollouts
from playgym.agents.training.run_directory import OPTIMIZER_FILE, Played, Run
from playgym.agents.training.scores import get_ranking_scores
from playgym.agents.training.tensorboard_writer import TensorBoardWriter
from playgym.agents.training.vec_env import WorkerVecEnv
from playgym.policies.trained.network_config import NetworkConfig
from playgym.policies.trained.serialization import Weights
from playgym.progress import ProgressCallback

_UNLIMITED = 10**15
_PLOT_INTERVAL_S = 10
_FIRST_EVALUATION_SEED = 900_000


class Trainer(BaseCallback):
    """Trains a run from its last checkpoint until its step or time limit.

    Args:
        run: The run, which is updated in place.
        network_config: The config of its network.
        envs: The training envs, which are also used for evaluation.
        realtime: Whether the games keep running between steps.
        start_time: The `time.monotonic` at the start of this session.
    """

    def __init__(
        self,
        run: Run,
        network_config: NetworkConfig,
        envs: WorkerVecEnv,
        *,
        realtime: bool,
        start_time: float,
    ) -> None:
        super().__init__()
        self._run, self._network_config = run, network_config
        self._envs, self._realtime = envs, realtime
        settings, progress = run.settings, run.progress
        self._total_steps = _UNLIMITED if settings.steps is None else settings.steps
        self._start_time = start_time - progress.elapsed_s
        self._deadline = self._start_time + 60 * (settings.minutes or _UNLIMITED)
        self._model = build_model(settings, network_config, envs, self._total_steps)
        initial_rate = self._model.lr_schedule(1)
        self._model.lr_schedule = lambda _: (
            initial_rate * (1 - (1 - settings.final_rate) * self._compute_progress())
        )
        self._model.num_timesteps = progress.steps
        if not (realtime or isinstance(self._model, DQN)) and self._model.device.type == "cpu":
            vars(self._model)["collect_rollouts"] = partial(
                collect_rollouts,
                self._model,
                network_config,
                lambda: self._deadline - time.monotonic(),
            )
        self._return_rms = cast(VecNormalize, self._model.env).ret_rms
        if progress.reward_variance:
            self._return_rms.mean, self._return_rms.var, self._return_rms.count = cast(
                Any, progress.reward_variance
            )
        self._dataset = None
        if settings.imitate and not progress.steps and progress.epochs != settings.epochs:
            self._dataset = DemonstrationDataset(
                settings.imitate, network_config, self._model.gamma
            )
            self._return_rms.var = cast(Any, self._dataset.return_variance)
            self._return_rms.count = self._dataset.step_count
            run.settings = settings.model_copy(
                update={"epochs": settings.epochs or self._dataset.default_epochs}
            )
        self._episodes = run.episodes
        self._recent_scores = deque((e.score for e in self._episodes if e.purpose == "train"), 30)
        eval_steps = (e.step for e in self._episodes if e.purpose == "eval")
        self._last_eval_step = max(eval_steps, default=None)
        self._last_progress_time, self._last_plot_time = 0.0, time.monotonic()
        self._interrupted = False

    def _compute_progress(self) -> float:
        """Return the completed fraction of the run."""
        by_steps = self._model.num_timesteps / max(self._total_steps, 1)
        by_time = (time.monotonic() - self._start_time) / (self._deadline - self._start_time)
        return min(max(by_steps, by_time), 1)

    def restore_checkpoint(self, weights: Weights) -> None:
        """Load `weights`, and the optimizer state if the run directory has one."""
        model = self._model
        load_weights(model, weights)
        if isinstance(model, DQN):
            model.learning_starts += model.num_timesteps  # the replay buffer is empty
        if (path := self._run.folder / OPTIMIZER_FILE).exists():
            load_optimizer(model, path)

    def run(self, on_progress: ProgressCallback) -> None:
        """Train until the limit. Once training has started, always write a final checkpoint."""
        self._on_progress, model, run = on_progress, self._model, self._run
        remaining_steps = (
            0 if run.settings.algorithm == "bc" else self._total_steps - model.num_timesteps
        )
        if remaining_steps > 0:
            self._start_episodes()  # before any file is written, in case the env cannot start
        run.progress.finished = False
        self._save_checkpoint(plot=False)
        model.set_logger(Logger(None, [TensorBoardWriter(run.folder / "tensorboard")]))
        self._previous_hook, sys.unraisablehook = sys.unraisablehook, self._handle_unraisable
        try:
            if self._dataset:
                self._clone_behavior(self._dataset)
            if remaining_steps > 0 and time.monotonic() < self._deadline:
                if self._dataset:
                    self._start_episodes()
                log_interval = (
                    50 if isinstance(model, DQN) else 1
                )  # in episodes for DQN, else in updates
                model.learn(
                    remaining_steps, self, log_interval=log_interval, reset_num_timesteps=False
                )
                model.dump_logs()
            is_evaluated = self._last_eval_step == model.num_timesteps and not self._dataset
            if run.settings.eval_every and not is_evaluated:
                self._evaluate_policy()
            run.progress.finished = True
        finally:
            sys.unraisablehook = self._previous_hook
            self._envs.close()  # first, so that no key is down while files are written
            self._save_checkpoint(plot=True)

    def _handle_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Defer a Ctrl+C that Python drops in a finalizer; PyTorch and matplotlib run many."""
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            self._interrupted = True
        else:
            self._previous_hook(unraisable)

    def _start_episodes(self) -> None:
        model = self._model
        model._last_obs = model._last_original_obs = cast(VecNormalize, model.env).reset()
        model._last_episode_starts = np.ones(self._envs.num_envs, bool)
        self._on_rollout_end()

    def _clone_behavior(self, dataset: DemonstrationDataset) -> None:
        settings, progress, logger = self._run.settings, self._run.progress, self._model.logger
        epochs = range(progress.epochs, settings.epochs or 0)
        policy = cast(ActorCriticPolicy, self._model.policy)
        for epoch, agreement in run_behavior_cloning(policy, dataset, epochs, settings.seed):
            message = f"imitating {dataset.step_count:,} steps, agreeing on {agreement:.0%}"
            self._on_progress(epoch / epochs.stop, message)
            progress.agreement = agreement
            if int(epoch) > progress.epochs:
                progress.epochs = int(epoch)
                logger.record("imitation/agreement", agreement)
                logger.dump(progress.epochs)
            self._save_checkpoint_if_due()
            if time.monotonic() >= self._deadline:
                return

    def _record_episode(self, purpose: str, summary: EpisodeSummary) -> None:
        step, elapsed_s = self._model.num_timesteps, round(time.monotonic() - self._start_time, 2)
        self._episodes.append(Played(step, elapsed_s, purpose, *summary[:4]))

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if summary := info.get("summary"):
                self._record_episode("train", summary)
                self._recent_scores.append(summary.score)
        now = time.monotonic()
        if now - self._last_progress_time > 0.25:
            self._last_progress_time = now
            steps, elapsed_s = self.num_timesteps, now - self._start_time
            score = f", score {fmean(self._recent_scores):.2f}" if self._recent_scores else ""
            self._on_progress(
                self._compute_progress(),
                f"{steps:,} steps, {steps / elapsed_s:,.0f} a second{score}",
            )
        return now < self._deadline

    def _on_rollout_end(self) -> None:
        if self._realtime:
            self._envs.release_and_pause()

    def _on_rollout_start(self) -> None:
        settings, model = self._run.settings, self._model
        self._save_checkpoint_if_due()
        if 0 < settings.eval_every <= model.num_timesteps - (self._last_eval_step or 0):
            self._evaluate_policy()
            self._start_episodes()

    def _evaluate_policy(self) -> None:
        """Evaluate on held-out seeds, with the live model on the training envs.

        `evaluate` would create envs of its own, which an exclusive target does not allow.
        """
        envs, model, episode_count = self._envs, self._model, self._run.settings.eval_episodes
        summaries: list[EpisodeSummary] = []
        for first in range(0, episode_count, envs.num_envs):
            seeds = [_FIRST_EVALUATION_SEED + first + index for index in range(envs.num_envs)]
            summaries += self._run_eval_episodes(seeds, min(len(seeds), episode_count - first))
        step = self._last_eval_step = model.num_timesteps
        self._episodes[:] = (e for e in self._episodes if (e.purpose, e.step) != ("eval", step))
        for summary in summaries:  # only complete evaluations: partial ones favour short episodes
            self._record_episode("eval", summary)
        if summaries:
            scores = get_ranking_scores(summaries, self._episodes)
            model.logger.record("eval/mean_reward", fmean(scores))
            model.logger.dump(step)

    def _run_eval_episodes(self, seeds: list[int], count: int) -> list[EpisodeSummary]:
        """Return one episode from each of the first `count` envs, except a lost worker's."""
        envs, model, limit = self._envs, self._model, self._run.settings.max_steps or MAX_STEPS
        inputs, scores = envs.start_episodes(seeds), np.zeros(len(seeds))
        summaries: dict[int, EpisodeSummary | None] = {}
        for _ in range(limit):
            actions, _ = model.predict(inputs, deterministic=isinstance(model, DQN))
            inputs, rewards, _, infos = cast(Any, envs.step(actions))
            scores += rewards
            summaries = {
                index: info.get("summary") for index, info in enumerate(infos[:count]) if info
            } | summaries
            if len(summaries) == count:
                break
        for index in sorted({*range(count)} - summaries.keys()):
            summaries[index] = EpisodeSummary(
                seeds[index], scores[index].item(), limit, "max_steps", True, {}
            )
        return [summary for _, summary in sorted(summaries.items()) if summary]

    def _save_checkpoint_if_due(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt
        now = time.monotonic()
        if now - self._last_checkpoint_time >= self._run.settings.checkpoint_s:
            self._save_checkpoint(plot=now - self._last_plot_time >= _PLOT_INTERVAL_S)

    def _save_checkpoint(self, *, plot: bool) -> None:
        run, model, return_rms = self._run, self._model, self._return_rms
        weights = get_weights(model)
        run.progress.steps = model.num_timesteps
        run.progress.elapsed_s = round(time.monotonic() - self._start_time, 2)
        run.progress.reward_variance = (
            float(return_rms.mean),
            float(return_rms.var),
            float(return_rms.count),
        )
        torch.save(model.policy.optimizer.state_dict(), optimizer := io.BytesIO())
        run.save_checkpoint(self._network_config, weights, optimizer.getvalue(), self._episodes)
        if plot and self._episodes:
            title = f"{run.settings.algorithm.upper()} on {run.recipe.short_name}"
            plot_learning_curves(run.curve, title, {"training": self._episodes})
            self._last_plot_time = time.monotonic()
        self._last_checkpoint_time = time.monotonic()
