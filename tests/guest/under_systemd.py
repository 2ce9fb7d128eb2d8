"""Runs in the guest: first to install the shipped unit, and then under a real systemd to check it."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from cathedge.client import Subscriber

UNITS = Path("/etc/systemd/system")
FILES = {
    "/etc/machine-id": "",
    "/etc/passwd": "root:x:0:0::/tmp:/bin/sh\ncathedge:x:900:900::/nonexistent:/bin/false\n",
    "/etc/group": "root:x:0:\nvideo:x:44:\ncathedge:x:900:\n",
    "/etc/cathedge/box.toml": 'backend = "cpu"\n[xray]\nsource = "/dev/video0"\n'
    "pane = [0, 200, 64, 64]\nmm_per_px = 0.33\n",
    UNITS / "check.service": f"""[Unit]
Wants=cathedge.service
After=cathedge.service
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Type=oneshot
StandardOutput=tty
TTYPath=/dev/console
ExecStart={sys.executable} -B -u {__file__}
""",
}


def install():
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    shutil.copytree(Path(__file__).parents[2] / "systemd", UNITS, dirs_exist_ok=True)
    for folder in ("/opt/cathedge", "/var/tmp", "/var/cache"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    Path("/opt/cathedge/current").symlink_to(sys.prefix)
    os.chown("/dev/video0", 0, 44)  # as udev would
    Path("/dev/video0").chmod(0o660)


def shown(name):
    return subprocess.check_output(["systemctl", "show", "cathedge", "--value", "-p", name], text=True).strip()


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, subprocess.getoutput("journalctl -u cathedge --no-pager")
        time.sleep(0.5)
    return found


def capturing(subscriber):
    status = subscriber.status()
    return status and status.lanes["a"].frames > 5 and status.stream_id


def check_the_unit_captures_as_its_own_user(subscriber):
    eventually(lambda: capturing(subscriber))
    assert Path(f"/proc/{shown('MainPID')}").stat().st_uid == 900
    assert shown("NRestarts") == "0"


def check_the_watchdog_restarts_a_hung_service(subscriber):
    before = eventually(lambda: capturing(subscriber))
    os.kill(int(shown("MainPID")), signal.SIGSTOP)
    eventually(lambda: capturing(subscriber) not in (before, None, False))
    assert shown("NRestarts") == "1"


def check_it_returns_after_ten_crashes(subscriber):
    before, killed = eventually(lambda: capturing(subscriber)), {"0"}
    for _ in range(10):
        pid = eventually(lambda: (main := shown("MainPID")) not in killed and main)
        os.kill(int(pid), signal.SIGKILL)
        killed.add(pid)
    eventually(lambda: capturing(subscriber) not in (before, None, False))


if sys.argv[1:] == ["install"]:
    install()
else:
    with Subscriber() as box:
        for check in [value for name, value in globals().items() if name.startswith("check_")]:
            check(box)
            print(f"passed: {check.__name__}\n", end="")  # in one write, which no other line can split
