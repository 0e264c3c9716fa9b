"""Operations that Minescript lacks, via its Java reflection API and Forge's SRG names."""

from collections.abc import Sequence
from typing import Any

from .minescript_client import MinescriptClient

_MINECRAFT, _PLAYER = "client.Minecraft", "client.player.LocalPlayer"
_NULL = 0


class JavaReflection:
    """Java objects are integer handles. Only a method's final call runs on the game thread."""

    def __init__(self, client: MinescriptClient) -> None:
        self._client = client
        self._handles: list[int] = []

    def _create_handle(self, function: str, *arguments: Any) -> int:
        with self._client.api.script_loop:
            self._handles.append(self._client.call(f"java_{function}", *arguments))
        return self._handles[-1]

    def _find_member(self, class_name: str, name: str) -> int:
        return self._create_handle(
            "member", self._create_handle("class", f"net.minecraft.{class_name}"), name
        )

    def _get_member_value(self, target: int, class_name: str, name: str) -> int:
        function = "call_method" if name.startswith("m_") else "access_field"
        return self._create_handle(function, target, self._find_member(class_name, name))

    def _create_instance(self, class_name: str, *arguments: int) -> int:
        constructors = self._create_handle(
            "ctor", self._create_handle("class", f"net.minecraft.{class_name}")
        )
        return self._create_handle("new_instance", constructors, *arguments)

    def _get_client_member(self, name: str) -> int:
        minecraft = self._get_member_value(_NULL, _MINECRAFT, "m_91087_")  # getInstance
        return self._get_member_value(minecraft, _MINECRAFT, name)

    def _get_player(self) -> int:
        return self._get_client_member("f_91074_")

    def _invoke_method(self, target: int, class_name: str, name: str, *arguments: int) -> str:
        result = self._client.call(
            "java_call_method", target, self._find_member(class_name, name), *arguments
        )
        handles, self._handles = self._handles, []
        with self._client.api.script_loop:
            text = self._client.call("java_to_string", result)
            self._client.call("java_release", result, *handles)
        return str(text)

    def respawn(self) -> None:
        """Respawn the player, like the death screen's button."""
        self._invoke_method(self._get_player(), _PLAYER, "m_7583_")

    def close_container(self) -> None:
        """Close the open screen and notify the server."""
        self._invoke_method(self._get_player(), _PLAYER, "m_6915_")

    def is_held_item_edible(self) -> bool:
        """Return whether the item in the main hand is food."""
        held_stack = self._get_member_value(self._get_player(), _PLAYER, "m_21205_")
        return self._invoke_method(held_stack, "world.item.ItemStack", "m_41614_") == "true"

    def send_signed_command(self, command: str) -> None:
        """Send a command, without its slash, as the chat screen does."""
        connection = self._get_client_member("m_91403_")
        text = self._create_handle("string", command)
        self._invoke_method(
            connection, "client.multiplayer.ClientPacketListener", "m_246623_", text
        )

    def use_item_on(self, cell: Sequence[int], side: str, point: Sequence[float]) -> None:
        """Use the main hand at `point` on a block's `side`, even if it is not visible."""
        hit = self._create_instance(
            "world.phys.BlockHitResult",
            self._create_instance(
                "world.phys.Vec3",
                *(self._create_handle("double", coordinate) for coordinate in point),
            ),
            self._get_member_value(_NULL, "core.Direction", side.upper()),
            self._create_instance(
                "core.BlockPos", *(self._create_handle("int", coordinate) for coordinate in cell)
            ),
            self._create_handle("bool", False),
        )
        hand = self._get_member_value(_NULL, "world.InteractionHand", "MAIN_HAND")
        game_mode, class_name = (
            self._get_client_member("f_91072_"),
            "client.multiplayer.MultiPlayerGameMode",
        )
        self._invoke_method(game_mode, class_name, "m_233732_", self._get_player(), hand, hit)
