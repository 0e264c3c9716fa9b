"""The protobuf message types of android_env task files, built lazily.

They cover the current format and the legacy one that its example tasks still use. The text format
identifies fields by name, so field numbers are arbitrary.
"""

from functools import cache
from typing import Any

from playgym.errors import require_extra

# Fields by message: "name" is a string, "name:Type" has that type, and "*" means repeated.
_MESSAGES = {
    "Task": "id name description package_name full_activity_name setup_steps:Step* "
    "reset_steps:Step* expected_app_screen:AppScreen max_episode_sec:double "
    "max_episode_steps:int32 max_duration_sec:double max_num_steps:int32 "
    "log_parsing_config:Logs extras_spec:ArraySpec*",
    "AppScreen": "activity view_hierarchy_path*",
    "ArraySpec": "name shape:int32* dtype:DataType",
    "Logs": "filters* log_regexps:Regexps",
    "Regexps": "score reward* episode_end* extra* json_extra* reward_event:RewardEvent*",
    "RewardEvent": "event reward:double",
    "Step": "success_condition:Condition adb_request:Request adb_call:Request sleep:Sleep",
    "Sleep": "time_sec:double",
    "Condition": "num_retries:int32 wait_for_app_screen:WaitForScreen check_install:CheckInstall",
    "WaitForScreen": "app_screen:AppScreen timeout_sec:double",
    "CheckInstall": "package_name timeout_sec:double",
    "Request": "install_apk:InstallApk start_activity:StartActivity force_stop:App tap:Tap "
    "press_button:PressButton start_screen_pinning:Pinning uninstall_package:App "
    "get_current_activity:Empty get_orientation:Empty push:Push pull:Path input_text:InputText "
    "settings:Settings generic:Generic package_manager:PackageManager dumpsys:Dumpsys "
    "send_broadcast:Broadcast timeout_sec:double "
    "clear_cache:App grant_permissions:Grant rotate:Rotate disable_animations:Empty "
    "start_intent:Intent start_accessibility_service:Service",
    "Empty": "",
    "App": "package_name",
    "Path": "path",
    "InstallApk": "filesystem:Path blob:Blob",
    "Blob": "contents:bytes",
    "StartActivity": "full_activity extra_args* force_stop:bool",
    "Tap": "x:int32 y:int32",
    "PressButton": "button:Button",
    "Pinning": "full_activity",
    "Push": "content:bytes path",
    "InputText": "text",
    "Settings": "name_space:Namespace get:Setting put:Setting delete_key:Setting "
    "reset:ResetSettings list:Empty",
    "Setting": "key value",
    "ResetSettings": "package_name mode:Mode",
    "Generic": "args*",
    "PackageManager": "list:Listing clear:Clear grant:Grant",
    "Listing": "features:Empty libraries:Empty packages:Packages",
    "Packages": "filter options*",
    "Clear": "package_name user_id",
    "Grant": "package_name permissions*",
    "Dumpsys": "service args* list_only:bool timeout_sec:int32 timeout_ms:int32 pid:bool "
    "proto:bool priority:Priority skip_services*",
    "Broadcast": "action component",
    "Rotate": "orientation:Orientation",
    "Intent": "data_uri action package_name",
    "Service": "full_service",
}
ENUMS = {
    "Button": "HOME BACK ENTER",
    "Namespace": "UNKNOWN SYSTEM SECURE GLOBAL",
    "Mode": "UNKNOWN UNTRUSTED_DEFAULTS UNTRUSTED_CLEAR TRUSTED_DEFAULTS",
    "Priority": "UNSET NORMAL HIGH CRITICAL",
    "Orientation": "PORTRAIT_0 LANDSCAPE_90 PORTRAIT_180 LANDSCAPE_270",
    "DataType": "INVALID_DATA_TYPE FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 "
    "BOOL STRING_U1 STRING_U16 STRING_U25 STRING_U250 STRING OBJECT",
}


@cache
def build_task_class() -> Any:
    """Return the protobuf class of the `Task` message."""
    with require_extra("android"):
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    file = descriptor_pb2.FileDescriptorProto(name="task.proto")
    kinds = descriptor_pb2.FieldDescriptorProto
    for name, values in ENUMS.items():  # one message per enum, since value names collide
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, text in enumerate(fields.split(), 1):
            field_name, _, kind = text.rstrip("*").partition(":")
            label = kinds.LABEL_REPEATED if text.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in ENUMS or kind in _MESSAGES:
                field.type_name = f".{kind}.Value" if kind in ENUMS else f".{kind}"
                field.type = kinds.TYPE_ENUM if kind in ENUMS else kinds.TYPE_MESSAGE
            else:
                field.type = kinds.Type.Value(f"TYPE_{(kind or 'string').upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Task"))
