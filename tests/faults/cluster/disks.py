"""Where a server keeps its data: a plain folder, or a small disk that can be filled."""

import errno
import os
import pwd
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

_IS_ROOT = os.geteuid() == 0
_SIZE, _LAST_ROOM = 4 * 2**30, 48 * 2**20  # a tmpfs takes only the memory that its files need
_NAMESPACES = ("--mount", "--ipc")  # a killed PostgreSQL would leave its shared memory behind


class NoSmallDisk(Exception):
    pass


class Folder:
    def __init__(self, stack):
        self.path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="disk-")))
        self.path.chmod(0o1777)

    def command(self, *words, unprivileged=False):
        """Return a command line that sees this folder. PostgreSQL refuses to run as root."""
        if unprivileged and _IS_ROOT:
            nobody = pwd.getpwnam("nobody")
            ids = (f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups")
            return ["setpriv", *ids, "--pdeathsig=keep", *words]
        return [*words]


class SmallDisk(Folder):
    """A tmpfs in a private mount namespace, which the kernel removes with its last process."""

    def __init__(self, stack):
        super().__init__(stack)
        as_user = [] if _IS_ROOT else ["--map-current-user", "--keep-caps"]
        # The shell holds the namespace until its input closes, and resizes the disk on request.
        script = (
            f'mount -t tmpfs -o size={_SIZE} tmpfs "$0" && echo && while read size; do'
            ' mount --options-mode ignore -o remount,size=$size "$0" || exit; echo; done'
        )
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = ["unshare", *as_user, *_NAMESPACES, "sh", "-c", script, self.path]
        try:
            holder = subprocess.Popen(command, bufsize=0, start_new_session=True, **pipes)
        except FileNotFoundError:
            raise NoSmallDisk("`unshare` is not installed") from None
        self._holder = stack.enter_context(holder)
        self._wait_for_mount()
        self._inside = Path(f"/proc/{holder.pid}/root{self.path}")

    def command(self, *words, **options):
        as_user = [] if _IS_ROOT else ["--user", "--preserve-credentials"]
        enter = ["nsenter", f"--target={self._holder.pid}", *as_user, *_NAMESPACES]
        return [*enter, *super().command(*words, **options)]

    @contextmanager
    def nearly_full(self):
        """Shrink the disk to little more than it holds, so that `fill` takes only a moment."""
        usage = os.statvfs(self._inside)
        self._resize((usage.f_blocks - usage.f_bfree) * usage.f_frsize + _LAST_ROOM)
        try:
            yield
        finally:
            (self._inside / "filler").unlink(missing_ok=True)
            self._resize(_SIZE)

    def fill(self):
        assert self._inside.stat().st_dev != self.path.stat().st_dev, "this is the machine's disk"
        with (self._inside / "filler").open("ab", buffering=0) as filler:
            try:
                for _ in range(_SIZE // 2**20):
                    filler.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def _resize(self, size):
        self._holder.stdin.write(f"{size}\n".encode())
        self._wait_for_mount()

    def _wait_for_mount(self):
        if not self._holder.stdout.readline():
            raise NoSmallDisk(self._holder.stderr.read().decode().strip())
