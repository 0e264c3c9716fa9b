"""Fake of vgamepad 0.2's API, with no driver: it appends each report to the file `PAD_LOG`."""

import json
import os


class VX360Gamepad:
    def reset(self):
        self.report = {"buttons": 0}

    def press_button(self, button):
        self.report["buttons"] |= button

    def left_joystick_float(self, x_value_float, y_value_float):
        self.report["left"] = x_value_float, y_value_float

    def right_joystick_float(self, x_value_float, y_value_float):
        self.report["right"] = x_value_float, y_value_float

    def left_trigger_float(self, value_float):
        self.report["lt"] = value_float

    def right_trigger_float(self, value_float):
        self.report["rt"] = value_float

    def update(self):
        with open(os.environ["PAD_LOG"], "a") as log:  # noqa: PTH123
            log.write(json.dumps(self.report) + "\n")
