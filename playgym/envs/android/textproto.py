"""Convert android_env task files to playgym task tables."""

import re
from collections.abc import Iterator
from typing import Any

from playgym.envs.android.textproto_schema import ENUMS, build_task_class
from playgym.errors import ProfileError

Tables = dict[str, Any]

SUFFIXES = (".textproto", ".txtpb", ".pbtxt", ".textpb")
_MIN_ATTEMPTS = 3  # android_env's minimum


def parse_task(text: str) -> Tables:
    """Parse a textproto task into the tables of the equivalent TOML task."""
    task = build_task_class()()
    from google.protobuf import text_format

    try:
        text_format.Parse(text, task)
    except text_format.ParseError as error:
        cause = re.sub(
            r"^\S+ : ('.*': )?", "", str(error)
        )  # drop the source line: it may be secret
        raise ProfileError(f"line {error.GetLine()}: {cause}", hint="Correct that line.") from None
    limits = {
        "steps": task.max_episode_steps or task.max_num_steps,
        "seconds": task.max_episode_sec or task.max_duration_sec,
    }
    regexps = task.log_parsing_config.log_regexps
    return {
        "description": task.description or task.name,
        "reset": {
            "setup": [_convert_step(step) for step in task.setup_steps],
            "steps": [_convert_step(step) for step in task.reset_steps],
        },
        "limits": {name: limit for name, limit in limits.items() if limit > 0}
        | {"stay_in": _convert_app_screen(task.expected_app_screen)},
        "log": {
            "filters": list(task.log_parsing_config.filters),
            "extras": [pattern for pattern in (*regexps.extra, *regexps.json_extra) if pattern],
        },
        **(_convert_scoring(regexps) if task.log_parsing_config.filters else {}),
    }


def _convert_scoring(regexps: Any) -> Tables:
    tables: Tables = {"readings": {}, "rewards": {}, "ends": {}}
    entries: list[tuple[str, str, str, float | None]] = [("score", "last", regexps.score, 1.0)]
    entries += [(f"reward_{n}", "sum", pattern, 1.0) for n, pattern in enumerate(regexps.reward)]
    entries += [
        (f"event_{n}", "count", e.event, e.reward) for n, e in enumerate(regexps.reward_event)
    ]
    entries += [
        (f"end_{n}", "count", pattern, None) for n, pattern in enumerate(regexps.episode_end)
    ]
    for name, value, pattern, scale in (entry for entry in entries if entry[2]):
        reading = {"kind": "logcat", "pattern": pattern, "value": value}
        tables["readings"][name] = reading | {"start": 0, "observed": False}
        if scale is None:
            tables["ends"][name] = {"when": f"{name} > 0"}
        else:
            tables["rewards"][name] = {"reading": name, "scale": scale}
    return tables


def _convert_app_screen(screen: Any) -> Tables | None:
    views = list(screen.view_hierarchy_path)
    return {"app": screen.activity, "views": views} if screen.activity else None


def _get_oneof(message: Any) -> tuple[str, Any]:
    """Return the name and value of the only submessage that is set in `message`."""
    fields = [(field.name, value) for field, value in message.ListFields() if field.message_type]
    if len(fields) != 1:
        raise ProfileError(f"{message.DESCRIPTOR.name} must set one operation, got {len(fields)}")
    return fields[0]


def _convert_step(step: Any) -> Tables:
    condition = step.success_condition
    request = step.adb_call if step.HasField("adb_call") else step.adb_request
    screen_check, install_check = condition.wait_for_app_screen, condition.check_install
    action = (
        _convert_request(*_get_oneof(request))
        if request.ListFields()
        else {"wait_s": step.sleep.time_sec}
    )
    timeout_s = max(request.timeout_sec, screen_check.timeout_sec, install_check.timeout_sec)
    return action | {
        "until_shown": _convert_app_screen(screen_check.app_screen),
        "until_installed": install_check.package_name or None,
        "tries": min(max(condition.num_retries, _MIN_ATTEMPTS), 100),
        **({"timeout_s": min(timeout_s, 3600)} if timeout_s > 0 else {}),
    }


def _get_enum_name(enum: str, index: int) -> str:
    return ENUMS[enum].split()[index].lower()


def _convert_request(kind: str, request: Any) -> Tables:
    match kind:
        case "tap":
            return {"tap": (request.x, request.y)}
        case "press_button":
            return {"key": _get_enum_name("Button", request.button)}
        case "input_text":
            return {"text": request.text.replace("%s", " ")}  # as `input text` does
        case "force_stop":
            return {"stop": request.package_name}
        case "start_activity" if not request.extra_args:
            return {"activity": request.full_activity, "afresh": request.force_stop}
        case "start_screen_pinning":
            return {"pin": request.full_activity}
        case "install_apk":
            return {"install": request.filesystem.path or request.blob.contents}
        case "push":
            return {"push": (request.path, request.content)}
        case "get_current_activity" | "get_orientation" | "pull":
            return {"wait_s": 0}  # android_env also discards their results
        case "generic" if request.args[:1] != ["shell"]:
            return {"adb": list(request.args)}
    # adb joins its arguments with spaces, unquoted, and task files rely on that.
    return {"shell": " ".join(part for part in _iter_command_parts(kind, request) if part)}


def _iter_command_parts(kind: str, request: Any) -> Iterator[str]:
    match kind:
        case "generic":
            yield from request.args[1:]
        case "start_activity":
            yield from ("am start", request.force_stop * "-S", "-W -n", request.full_activity)
            yield from request.extra_args
        case "start_intent":
            yield from (
                "am start -W -a",
                request.action,
                request.data_uri and f"-d {request.data_uri}",
            )
            yield request.package_name
        case "send_broadcast":
            yield from (
                "am broadcast -a",
                request.action,
                request.component and f"-n {request.component}",
            )
        case "uninstall_package":
            yield f"pm uninstall {request.package_name} || true"  # it may not be installed
        case "package_manager":
            yield from _iter_command_parts(*_get_oneof(request))
        case "list":
            yield f"pm list {_get_oneof(request)[0]}"
        case "clear" | "clear_cache":
            user = getattr(request, "user_id", "")
            yield from ("pm clear", user and f"--user {user}", request.package_name)
        case "grant" | "grant_permissions":
            yield " && ".join(
                f"pm grant {request.package_name} {name}" for name in request.permissions
            )
        case "dumpsys":
            yield from ("dumpsys", request.list_only * "-l", request.service, *request.args)
        case _:
            yield " && ".join(
                f"settings {change}" for change in _build_settings_commands(kind, request)
            )


def _build_settings_commands(kind: str, request: Any) -> list[str]:
    if kind == "rotate":
        return [
            "put system accelerometer_rotation 0",
            f"put system user_rotation {request.orientation}",
        ]
    if kind == "disable_animations":
        scales = ("window_animation", "transition_animation", "animator_duration")
        return [f"put global {name}_scale 0" for name in scales]
    if kind == "start_accessibility_service":
        return [f"put secure enabled_accessibility_services {request.full_service}"]
    verb, detail = _get_oneof(request)
    arguments = [verb.removesuffix("_key"), _get_enum_name("Namespace", request.name_space)]
    if verb == "reset":
        arguments.append(detail.package_name or _get_enum_name("Mode", detail.mode))
    elif verb != "list":
        arguments += [detail.key, detail.value]
    return [" ".join(arguments).strip()]
