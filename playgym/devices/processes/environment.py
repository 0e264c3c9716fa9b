"""The allow-lists of environment variables that games and other third-party programs inherit.

Each list is a regular expression. A prefix is allowed only where no credential is named with it:
`STEAM_PASSWORD` and `NODE_AUTH_TOKEN` are why most names are spelled out.
"""

import os
import re
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playgym.devices.processes.executables import get_search_path

# Where programs, libraries, drivers and read-only data are, and how runtimes are configured.
_RUNTIME_VARIABLES = r"""
    USER | LOGNAME | SHELL | TERM | TZ | TZDIR | TMPDIR | TEMP | TMP | LANG | LC_[A-Z]+ | LOCPATH
    | LOCALE_ARCHIVE | (DY)?LD_LIBRARY_PATH | LD_PRELOAD | NIX_LD(_LIBRARY_PATH)?
    | XDG_(DATA|CONFIG)_DIRS | FONTCONFIG_(FILE|PATH) | XKB_CONFIG_ROOT | DOOMWAD(DIR|PATH)
    | PYTHON[A-Z]+ | VIRTUAL_ENV | CONDA_PREFIX | PYENV_(ROOT|VERSION) | (TCL|TK)_LIBRARY
    | JAVA_HOME | CLASSPATH | DOTNET_ROOT | MONO_PATH | LUA_C?PATH | GEM_(HOME|PATH) | PERL5LIB
    | GI_TYPELIB_PATH | GSETTINGS_SCHEMA_DIR | QT_(QPA_PLATFORM_)?PLUGIN_PATH | QML2?_IMPORT_PATH
    | (OMP|MKL|OPENBLAS)_NUM_THREADS | PYGAME_\w+ | WINE(ARCH|DEBUG|DLL[A-Z]+|LOADER|SERVER)
    | LIBGL_\w+ | GALLIUM_\w+ | MESA_\w+_OVERRIDE | __(GLX|EGL)_\w+
    | VK_(ICD_FILENAMES|DRIVER_FILES)
"""
# The user's session: display, audio, input methods, GPU, saves and launchers.
_SESSION_VARIABLES = r"""
    HOME | LANGUAGE | DISPLAY | XAUTHORITY | WAYLAND_DISPLAY | XDG_\w+ | DBUS_\w+_BUS_ADDRESS
    | DESKTOP_SESSION | SESSION_MANAGER | KDE_(FULL_SESSION|SESSION_VERSION) | XCURSOR_\w+
    | XMODIFIERS | \w+_IM_MODULE | PULSE_(SERVER|SINK|SOURCE|LATENCY_MSEC|RUNTIME_PATH)
    | (PIPEWIRE|ALSA|ALSOFT|SDL|GDK|GTK|QT_QPA|MESA|__GL|__NV|__VK|VK|DXVK|VKD3D|RADV)_\w+
    | QT_\w*SCAL\w+ | DRI_PRIME | (LIBVA|VDPAU)_DRIVER\w* | CUDA_VISIBLE_DEVICES | MANGOHUD\w*
    | WINE[A-Z]+ | PROTON_(USE|NO|ENABLE)_\w+ | STEAM_(COMPAT_\w+|RUNTIME) | STEAM(APP|GAME)ID
    | _JAVA_AWT_WM_NONREPARENTING | SSL_CERT_(FILE|DIR) | (REQUESTS|CURL)_CA_BUNDLE
    | (HTTPS?|ALL|NO)_PROXY | __CF_USER_TEXT_ENCODING
    | SYSTEM(ROOT|DRIVE) | WINDIR | COMSPEC | PATHEXT | OS | (LOCAL)?APPDATA | HOME(DRIVE|PATH)
    | USER(NAME|PROFILE|DOMAIN) | ALLUSERSPROFILE | PUBLIC | COMPUTERNAME | SESSIONNAME | ONEDRIVE
    | PROGRAMDATA | (COMMON)?PROGRAM(FILES|FILES\(X86\)|W6432) | PROCESSOR_\w+
    | NUMBER_OF_PROCESSORS
"""
NODE_VARIABLES = r"""
    NODE_(OPTIONS|EXTRA_CA_CERTS|USE_ENV_PROXY|USE_SYSTEM_CA) | (NVM|FNM|ASDF|MISE)_(DATA_)?DIR
    | (VOLTA|NVM)_HOME | NODENV_(ROOT|VERSION) | (ASDF_NODEJS|MISE_NODE)_VERSION
"""
EMULATOR_VARIABLES = r"""
    ANDROID_(\w+_)?HOME | ANDROID_(SDK_ROOT|PREFS_ROOT|ADB_SERVER_\w+|EMULATOR_\w+|EMU_\w+)
    | ADB_(VENDOR_KEYS|SERVER_SOCKET|EMU|MDNS|USB) | QEMU_AUDIO_DRV | QTWEBENGINE_DISABLE_SANDBOX
"""
_XDG_DIRECTORIES = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}


def _select_variables(*patterns: str) -> dict[str, str]:
    allowed = re.compile("|".join(patterns), re.VERBOSE | re.IGNORECASE)
    selected = {
        name: value
        for name, value in os.environ.items()
        if allowed.fullmatch(name) and not (name.upper().endswith("_PROXY") and "@" in value)
    }
    return {**selected, "PATH": get_search_path()}


def build_private_environment(home: Path) -> dict[str, str]:
    """Return the environment of a program that must write its files under `home`."""
    return {
        **_select_variables(_RUNTIME_VARIABLES),
        "HOME": str(home),
        "XDG_RUNTIME_DIR": str(home),
        # Without these, Mesa and other libraries get the home directory from getpwuid().
        **{name: str(home / path) for name, path in _XDG_DIRECTORIES.items()},
        "JAVA_TOOL_OPTIONS": f'-Duser.home="{home}"',  # Java ignores HOME too
        "PYTHONUSERBASE": site.getuserbase(),  # packages from `pip install --user`
    }


def build_desktop_environment(*patterns: str) -> dict[str, str]:
    """Return the environment of a program that runs in the user's session.

    Args:
        patterns: Additional allow-lists, such as `NODE_VARIABLES`.
    """
    return _select_variables(_RUNTIME_VARIABLES, _SESSION_VARIABLES, *patterns)


@contextmanager
def restrict_process_environment() -> Iterator[None]:
    """Apply the desktop allow-list to `os.environ`, for a library that starts programs itself.

    Proxy credentials are kept for the library's downloads. All threads are affected.
    """
    allowed = build_desktop_environment()
    removed = {
        name: os.environ.pop(name)
        for name in list(os.environ)
        if name not in allowed and not name.upper().endswith("_PROXY")
    }
    try:
        yield
    finally:
        os.environ.update(removed)
