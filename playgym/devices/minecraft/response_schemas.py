"""Schemas of the reply fields that playgym reads. Other fields pass through unvalidated."""

from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, NotRequired, Union, cast, get_args, get_origin

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from playgym.devices.minecraft.protocol import Reply


def _build_record_type(**fields: Any) -> Any:
    """Build a TypedDict in which nullable fields are optional."""
    for name, field_type in fields.items():
        if get_origin(field_type) in (Union, UnionType) and type(None) in get_args(field_type):
            fields[name] = NotRequired[field_type]
    record = cast(Any, TypedDict)("Record", fields)
    return with_config(ConfigDict(extra="allow", allow_inf_nan=False))(record)


def _build_list_type(item: Any, min_length: int = 0, max_length: int | None = None) -> Any:
    return Annotated[
        list[item], Field(min_length=min_length, max_length=max_length, fail_fast=True)
    ]


_Name = Annotated[str, Field(max_length=1000)]
# Player-written text may contain lone surrogates, which cannot be printed or recorded.
_Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="replace").decode())]
_Float = Annotated[float, Field(ge=-1e18, le=1e18)]
_Integer = Annotated[int, Field(ge=-(2**53), le=2**53)]
_RecipeCount = Annotated[int, Field(ge=1, le=9 * 64)]
_SLOTS = _build_list_type(_build_record_type(slot=_Integer, item=_Name, count=_Integer))
_CHAT_LINES = _build_list_type(_build_record_type(seq=_Integer, text=_Text))
_ENTITY: dict[str, Any] = {
    "kind": _Name,
    "name": _Name,
    "item": _Name | None,
    "username": _Name | None,
    "distance": _Float,
    "position": _build_record_type(x=_Float, y=_Float, z=_Float),
}
_VOXELS = {
    "origin": _build_list_type(_Integer, 3, 3),
    "size": _build_list_type(_Integer, 3, 3),
    "data": str,
    "palette": _build_list_type(_Name),
    "solid": _build_list_type(bool | None) | None,
}
_STATE = {
    "tick": _Integer,
    "paused": bool,
    "onGround": bool | None,
    "health": _Float,
    "position": _build_list_type(_Float, 3, 3),
    "velocity": _build_list_type(_Float, 3, 3),
    "food": _Float | None,
    "yaw": _Float,
    "pitch": _Float,
    "keys": _build_list_type(_Name),
    "slot": _Integer,
    "slots": _SLOTS,
    "entities": _build_list_type(_build_record_type(id=_Integer, **_ENTITY)),
    "lines": _CHAT_LINES | None,
    "voxels": _build_record_type(**_VOXELS) | None,
}
_RECIPE = _build_record_type(
    count=_RecipeCount, needs=Annotated[dict[_Name, _RecipeCount], Field(min_length=1)], table=bool
)
_REPLY_FIELDS: dict[str, Mapping[str, Any]] = {
    "ping": {"ops": _build_list_type(_Name) | None},
    "state": _STATE,
    "step": _STATE,
    "voxels": _VOXELS,
    "observe": {
        "position": _build_record_type(exactX=_Float, exactY=_Float, exactZ=_Float),
        "health": _Float,
        "food": _Float | None,
        "inventory": _build_record_type(slots=_SLOTS),
    },
    "stats": {"stats": _build_record_type() | None},
    "nearby": {"entities": _build_list_type(_build_record_type(**_ENTITY))},
    "chat_log": {"lines": _CHAT_LINES},
    "block_at": {"block": _Name | None, "solid": bool | None},
    "find_block": {
        "matches": _build_list_type(_build_record_type(x=_Integer, y=_Integer, z=_Integer))
    },
    "frame": {"width": _Integer, "height": _Integer, "format": str, "data": str},
    "screen": {"widgets": _build_list_type(_build_record_type(index=_Integer, label=_Text)) | None},
    "recipes": {"recipes": _build_list_type(_RECIPE)},
    "container": {"slots": _SLOTS},
    "walk_status": {"walking": bool},
    "dig": {"broken": bool},
    "eat": {"eaten": bool},
    "drop": {"dropped": _Integer},
    "craft": {"crafted": _Integer},
    "deposit": {"moved": _Integer},
    "withdraw": {"moved": _Integer},
}


@cache
def _get_reply_adapter(op: str) -> TypeAdapter[Reply]:
    return TypeAdapter(_build_record_type(**_REPLY_FIELDS.get(op, {})))


def validate_reply(request: Mapping[str, Any], reply: Reply) -> Reply:
    """Return `reply` with its fields coerced to their types, or raise `ConnectionError`."""
    if not reply.get("ok"):
        return reply
    try:
        reply = _get_reply_adapter(op := request["op"]).validate_python(reply)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise ConnectionError(
            f"invalid reply at {first_error['loc']!s:.80}: {first_error['msg']}"
        ) from None
    if op == "voxels" and any(reply[key] != list(request[key]) for key in ("origin", "size")):
        raise ConnectionError("the reply's origin or size differs from the request's")
    if op in ("state", "step"):
        for argument, field in (("since", "lines"), ("around", "voxels")):
            if request.get(argument) is not None and reply.get(field) is None:
                raise ConnectionError(f"the reply lacks the field {field!r}")
    return reply
