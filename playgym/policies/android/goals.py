"""The goals of the Android target."""

import json
from typing import Annotated, Any

import gymnasium as gym
from pydantic import BeforeValidator, Field, SecretStr

from playgym.envs.android.env import AndroidEnv
from playgym.errors import UsageError
from playgym.policies.android import ui_automation
from playgym.policies.android.practice_game import PopPolicy
from playgym.policies.android.ui_automation import UiScriptPolicy
from playgym.policies.base import Policy
from playgym.policies.goals import Goal


def unwrap_android_env(env: gym.Env[Any, Any]) -> AndroidEnv:
    """Return `env.unwrapped`. Raise `UsageError` unless it is an `AndroidEnv`."""
    if not isinstance(env.unwrapped, AndroidEnv):
        raise UsageError(
            f"This goal needs an Android env, got {type(env.unwrapped).__name__}",
            hint="Use playgym/Android-v0.",
        )
    return env.unwrapped


def _parse_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def _parse_labels(value: Any) -> Any:
    if isinstance(value, str) and not value.lstrip().startswith("["):
        return [value] if value else []
    return _parse_json(value)


class OpenApp(Goal):
    """Bring an app to the foreground."""

    app: str = Field(min_length=1, description='Its package name, or a part such as "settings".')

    def create_policy(self, env: gym.Env[Any, Any]) -> Policy:
        """Return a policy that launches `app`."""
        return UiScriptPolicy(
            unwrap_android_env(env), lambda phone: ui_automation.open_app(phone, self.app)
        )


class TapElement(Goal):
    """Tap the button, link or row with a label, scrolling to it if it is off screen."""

    label: str = Field(min_length=1, description="Its text or description, or whole words of that.")

    def create_policy(self, env: gym.Env[Any, Any]) -> Policy:
        """Return a policy that finds and taps `label`."""
        return UiScriptPolicy(
            unwrap_android_env(env), lambda phone: ui_automation.tap_element(phone, self.label)
        )


class FillForm(Goal):
    """Replace the text in a form's fields, select its checkboxes, and optionally submit it."""

    fields: Annotated[dict[str, SecretStr], BeforeValidator(_parse_json)] = Field(
        max_length=100,
        description='The text for each field by its label, as JSON: {"Name": "Ada"}. Never logged.',
    )
    check: Annotated[tuple[str, ...], BeforeValidator(_parse_labels)] = Field(
        (), max_length=100, description="The label of a checkbox to select, or a JSON list."
    )
    submit: str = Field("", description="The label of the button to tap at the end, if any.")
    app: str = Field("", description="The app to open first, if it is not in the foreground.")

    def create_policy(self, env: gym.Env[Any, Any]) -> Policy:
        """Return a policy that fills in the form."""
        texts = {label: text.get_secret_value() for label, text in self.fields.items()}
        return UiScriptPolicy(
            unwrap_android_env(env),
            lambda phone: ui_automation.fill_form(phone, self.app, texts, self.check, self.submit),
        )


class PlayPracticeGame(Goal):
    """Play one round of Pop, the practice device's game, which must be in the foreground."""

    def create_policy(self, env: gym.Env[Any, Any]) -> Policy:
        """Return a `PopPolicy`."""
        return PopPolicy(unwrap_android_env(env))


GOALS = (OpenApp, TapElement, FillForm, PlayPracticeGame)
