"""Android devices: adb and scrcpy clients, device runtimes and the practice device."""
