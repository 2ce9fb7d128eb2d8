"""Setting a board's power mode and clocks, so that the first picture after a pause is as quick as the rest."""

import subprocess
from typing import Annotated, Literal

from msgspec import Meta, Struct

from cathedge.errors import InputError


class Board(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    family: Literal["jetson", "x86"]
    power_mode: Annotated[int, Meta(ge=0)] | None = None  # a mode of the module's /etc/nvpmodel.conf
    fixed_clocks: bool = False

    def __post_init__(self) -> None:
        if self.power_mode is not None and self.family != "jetson":
            raise ValueError("only a Jetson has a power_mode")

    def apply(self) -> None:
        commands = [] if self.power_mode is None else [["nvpmodel", "-m", str(self.power_mode)]]
        if self.fixed_clocks:
            commands.append(
                ["jetson_clocks"] if self.family == "jetson" else ["cpupower", "frequency-set", "-g", "performance"]
            )
        for command in commands:
            try:  # where a mode needs a reboot, nvpmodel asks first
                done = subprocess.run(command, input="no\n", capture_output=True, text=True)
            except FileNotFoundError:
                raise InputError(f"{command[0]} is not installed; is this a {self.family} board?") from None
            if done.returncode:
                raise InputError(f"{' '.join(command)} failed: {' '.join((done.stdout + done.stderr).split())}")
