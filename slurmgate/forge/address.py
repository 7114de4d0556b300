"""Where a repository's API is. The token goes there, so an address is never guessed."""

import contextlib
import ipaddress
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from attrs import frozen

from slurmgate.model.errors import InputError

_GITHUB_API = "https://api.github.com"
_HOST = r"(?P<host>\w[\w.-]*|\[[0-9a-f:]+\])"
_PATH = r"([\w.~-]+/)*(?P<owner>\w[\w.-]*)/(?P<name>(?!\.\.?(\.git)?/?\Z)[\w.-]+?)(\.git)?/?"
_CLONE_ADDRESSES = [
    re.compile(rf"{start}{_PATH}", re.ASCII)
    for start in (
        rf"https?://{_HOST}(:\d+)?/",
        rf"ssh://([\w.-]+@)?{_HOST}(:\d+)?/",
        rf"([\w.-]+@)?{_HOST}:",
    )
]
_API_URL = re.compile(rf"https?://{_HOST}(:\d{{1,5}})?(/[\w.~-]+)*", re.ASCII)


@frozen(kw_only=True)
class Address:
    clone_url: str
    api_url: str
    host: str
    owner: str
    name: str

    @property
    def repository(self) -> str:
        """The name that the evidence records. It is the same for each way to write the address."""
        return f"{self.host}/{self.owner}/{self.name}".lower()

    @property
    def is_gitea(self) -> bool:
        return self.api_url.endswith("/api/v1")  # GitHub Enterprise Server has /api/v3


def locate(repository: str | None, api_url: str | None, variables: Mapping[str, str]) -> Address:
    """Check --repository and --api-url, and fill them in from GitHub Actions' `variables`."""
    server, path = variables.get("GITHUB_SERVER_URL", ""), variables.get("GITHUB_REPOSITORY")
    if repository is None:
        if not (server and path):
            raise InputError("Give --repository, the address that the project is cloned from.")
        repository = f"{server.rstrip('/')}/{path}"
    repository = repository.strip()
    matches = (form.fullmatch(repository) for form in _CLONE_ADDRESSES if len(repository) < 1000)
    if not (match := next(filter(None, matches), None)):
        raise InputError(  # it is not shown, since it may hold a password
            "--repository must be a clone address such as https://github.com/OWNER/NAME, with no "
            "login in it. A token belongs in SLURMGATE_FORGE_TOKEN."
        )
    host = match["host"].lower()
    if api_url is None and (own := _API_URL.match(server)) and own["host"].lower() == host:
        api_url = variables.get("GITHUB_API_URL") or None
    if api_url is None and host != "github.com":
        raise InputError(
            f"Give --api-url, the root of the API of {host}. It ends in /api/v1 on Gitea, and in "
            "/api/v3 on GitHub Enterprise Server."
        )
    return Address(
        clone_url=repository,
        api_url=_checked(api_url or _GITHUB_API),
        host=host,
        owner=match["owner"],
        name=match["name"],
    )


def _checked(api_url: str) -> str:
    api_url = api_url.strip().rstrip("/")
    with contextlib.suppress(ValueError):
        if _API_URL.fullmatch(api_url) and (url := urlsplit(api_url)).port != 0:
            host = url.hostname or ""
            if url.scheme == "https" or host == "localhost":
                return api_url
            if ipaddress.ip_address(host).is_loopback:
                return api_url
    raise InputError(
        "--api-url must be an https address such as https://HOST/api/v1, with no login in it. "
        "Plain http is accepted only on this machine's loopback."
    )
