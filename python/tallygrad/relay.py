"""Makes the command stand in for the script: signals to it reach the script, once, and it stops and exits as that does.

The command writes each signal that it gets to the reporter, which can tell one that went to the whole group.
"""

import contextlib
import os
import resource
import select
import signal
import struct
from typing import NoReturn

FOR_THE_TERMINAL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
MESSAGE = struct.Struct("ii")  # a signal and whom it is for, or else 0 and the script's status


def wait_for(script: int, to_reporter: int) -> int:
    """In the command, with every signal blocked. Returns the script's status."""
    parent = os.getppid()
    while True:
        received = signal.sigwaitinfo(signal.valid_signals())
        if received.si_signo != signal.SIGCHLD:
            try:
                os.write(to_reporter, MESSAGE.pack(received.si_signo, parent if received.si_pid == script else script))
            except OSError:
                if received.si_pid != os.getpid():  # the SIGPIPE of that very write
                    os.kill(script, received.si_signo)
            continue
        while (changed := os.waitpid(script, os.WNOHANG | os.WUNTRACED))[0]:
            if not os.WIFSTOPPED(changed[1]):
                status = os.waitstatus_to_exitcode(changed[1])
                with contextlib.suppress(OSError):
                    os.write(to_reporter, MESSAGE.pack(0, status))
                return status
            if os.WSTOPSIG(changed[1]) in FOR_THE_TERMINAL and not hands_over_the_terminal(script):
                raise_by_default(os.WSTOPSIG(changed[1]))  # the shell waits for this process to stop


def hands_over_the_terminal(script: int) -> bool:
    """Alone, the script would have led the group in the foreground, and os.setpgrp() would have changed nothing."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        if os.getpgid(script) == script and os.tcgetpgrp(terminal.fileno()) == os.getpid():
            os.tcsetpgrp(terminal.fileno(), script)
            os.killpg(script, signal.SIGCONT)
            return True
    return False


def raise_by_default(number: int) -> None:
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def exit_with(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the script's own core is the one to keep
        raise_by_default(-status)
    os._exit(status if status >= 0 else 128 - status)


def pass_signals_on(from_command: int, script: int) -> int:
    """In the reporter, which is in the script's group, with every signal blocked. If it has got one, so has the script.

    Returns the script's status.
    """
    unmatched: set[int] = set()
    while True:
        if not select.select([from_command], [], [], 0.4)[0]:
            for number in unmatched:  # the command never got these, so they say nothing of a later one
                signal.sigtimedwait([number], 0)
            unmatched = set(signal.sigpending())
            continue
        message = os.read(from_command, MESSAGE.size)  # none if the command is killed, and the script with it
        number, target = MESSAGE.unpack(message) if message else (0, -signal.SIGKILL.value)
        if number == 0:
            return int(target)
        came_here_too = signal.sigtimedwait([number], 0.05) is not None
        unmatched.discard(number)
        with contextlib.suppress(OSError):
            if not came_here_too or (target == script and os.getpgid(script) != os.getpgrp()):
                os.kill(target, number)
