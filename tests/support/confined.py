"""Suites that are confined, and scripts that say what they could do."""

import json
import re


def suite(site, command, *lines, confine=True, files=None, before=""):
    settings = "\n".join([f"confine = {str(confine).lower()}", *lines])
    site.configure(f"{before}\n[suites.unit]\n{settings}\ncommand = '''{command}'''\n", files)


def mounts(*written):
    return f"mounts = {json.dumps([str(each) for each in written])}"


def tries(attempts):
    """A script that makes each attempt, and says which of them worked."""
    return "\n".join(
        f'if ({code}) >/dev/null 2>&1; then echo "{name}: worked"; else echo "{name}: denied"; fi'
        for name, code in attempts.items()
    )


def answers(site):
    return dict(re.findall(r"(?m)^(.+): (worked|denied)$", site.log()))


def as_account(site, script):
    return site.lab.run("bash", "-ec", script).stdout.strip()
