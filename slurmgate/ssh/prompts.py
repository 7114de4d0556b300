"""Pass a keyboard-interactive step that asks nothing, as OpenSSH does. No question is answered."""

from collections.abc import Sequence

from slurmgate.model.errors import InfrastructureError
from slurmgate.model.text import printable
from slurmgate.ssh.loop import asyncssh


class EmptyPrompts(asyncssh.SSHClient):
    _keys_rejected = False
    _tried = False
    _question = ""
    _notice = ""

    def public_key_auth_requested(self) -> None:
        """Called when every key was offered and the host still wants one."""
        self._keys_rejected = True

    def kbdint_auth_requested(self) -> str | None:
        # After a rejected key this is a password prompt, and a site counts each one as a guess.
        if self._keys_rejected or self._tried:
            return None
        self._tried = True
        return ""

    def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        self._notice = " ".join(instructions.split()) or self._notice
        if prompts:
            self._question = " ".join(prompts[0][0].split()) or "?"
            return None
        return []

    def refusal(self, user: str, name: str) -> InfrastructureError | None:
        """Explain a failed login, if this step is where it failed."""
        if self._question:
            return InfrastructureError(
                f"The login of {user} to {name} needs a person: it asks "
                f"'{printable(self._question, 200)}'. Ask the site for an account with no second "
                "factor, use your own ssh by giving --ssh-host alone, or run `slurmgate sync` on "
                "the cluster."
            )
        if self._tried and not self._keys_rejected:
            words = f" ({printable(self._notice, 300)})" if self._notice else ""
            return InfrastructureError(
                f"The login of {user} was rejected by {name} at its keyboard-interactive "
                f"step{words}. Ask the site whether this account may log in from here."
            )
        return None
