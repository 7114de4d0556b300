"""A process whose output a test can read and wait for."""

import secrets
import subprocess
import sys

from tests.support.labs import eventually

SLURMGATE = [sys.executable, "-P", "-m", "slurmgate"]


class Command:
    """A slurmgate process. Its two streams go to files, so they can be read while it runs."""

    def __init__(self, argv, cwd, env, folder):
        self._out, self._err = (folder / f"{secrets.token_hex(4)}.{n}" for n in ("out", "err"))
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def stdout_file(self):
        return self._out

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def text(self):
        return self.stdout + self.stderr

    def wait_for(self, words):
        def seen():
            alive = self.process.poll() is None
            assert alive or words in self.text, self.text
            return words in self.text

        eventually(seen)
        return self

    def wait(self, expect=None):
        self.code = self.process.wait(200)
        assert "Traceback" not in self.stderr, self.stderr
        assert expect is None or self.code == expect, f"exit {self.code}\n{self.text[-4000:]}"
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
