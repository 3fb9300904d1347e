"""The mock Hub's upload API, with LFS files and private repositories."""

import base64
import hashlib
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.hub import StandInHub
from tests.support.loopback_server import HttpResponse

_REPO_PATTERN = re.compile(r"(?:/api/models)?/([^/]+/[^/]+?)(?:\.git)?(?:/|$)")


class HubUploadApi:
    """Adds the upload API to a running `StandInHub`, which then serves the uploaded files."""

    def __init__(self, hub: StandInHub, directory: Path) -> None:
        self.hub, self.directory = hub, directory
        self.is_private: dict[str, bool] = {}
        self.files: dict[str, dict[str, bytes]] = {}
        self.commits: list[str] = []
        self._lfs_objects: dict[str, bytes] = {}
        server, handle_write = hub._hub, self._handle_write

        class Handler(server.RequestHandlerClass):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status, payload = handle_write(urlsplit(self.path).path, self.headers, body)
                data = json.dumps(payload).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_PUT = do_POST

        server.RequestHandlerClass = Handler
        self._handle_public_read, server.request_handler = server.request_handler, self._handle_read

    def create_repo(
        self, repo_id: str, *, private: bool, files: dict[str, bytes] | None = None
    ) -> None:
        """Create a model repository that contains `.gitattributes` and `files`."""
        self.is_private[repo_id] = private
        self._publish_commit(
            repo_id, {".gitattributes": b"*.safetensors filter=lfs\n"} | (files or {})
        )

    def _publish_commit(self, repo: str, files: dict[str, bytes]) -> None:
        directory = self.directory / str(len(self.commits))
        for name, data in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(data)
        self.files[repo] = files
        self.commits.append(self.hub.add_repo(repo, directory, repo_type="model"))

    def _has_token(self, headers) -> bool:
        return headers.get("Authorization") == f"Bearer {self.hub.token}"

    def _handle_read(self, method: str, target: str, headers) -> HttpResponse:
        response, path = self._handle_public_read(method, target, headers), urlsplit(target).path
        repo = match[1] if (match := _REPO_PATTERN.match(path)) else ""
        if self.is_private.get(repo) and not self._has_token(headers):
            return HttpResponse(401, {"X-Error-Code": "RepoNotFound"})
        if path == f"/api/models/{repo}" and response.status == 200:
            repo_info = json.loads(response.body) | {"private": self.is_private[repo]}
            response.body = json.dumps(repo_info).encode()
        return response

    def _handle_write(self, path: str, headers, body: bytes) -> tuple[int, object]:
        if path == "/storage":
            self._lfs_objects[hashlib.sha256(body).hexdigest()] = body
            return 200, {}
        if not self._has_token(headers):
            return 401, {"error": "Invalid credentials"}
        if path.endswith("/commit/main"):
            return 200, self._apply_commit(
                _REPO_PATTERN.match(path)[1], map(json.loads, body.splitlines())
            )
        request = json.loads(body)
        if path == "/api/repos/create":
            repo = f"{request['organization']}/{request['name']}"
            if repo in self.files:
                return 409, {"error": "It exists", "url": f"{self.hub.url}/{repo}"}
            self.create_repo(repo, private=request.get("visibility") == "private")
            return 200, {"url": f"{self.hub.url}/{repo}"}
        if path.endswith("/preupload/main"):
            return 200, {"files": [_get_upload_mode(file["path"]) for file in request["files"]]}
        if path.endswith("/info/lfs/objects/batch"):
            actions = {"actions": {"upload": {"href": f"{self.hub.url}/storage"}}}
            return 200, {"objects": [file | actions for file in request["objects"]]}
        return (200 if path == "/api/validate-yaml" else 404), {}

    def _apply_commit(self, repo: str, lines) -> object:
        files = dict(self.files[repo])
        for line in lines:
            match line["key"], line["value"]:
                case "file", file:
                    files[file["path"]] = base64.b64decode(file["content"])
                case "lfsFile", file:
                    files[file["path"]] = self._lfs_objects[file["oid"]]
                case "deletedFile", file:
                    del files[file["path"]]
        self._publish_commit(repo, files)
        commit = self.commits[-1]
        return {"commitOid": commit, "commitUrl": f"{self.hub.url}/{repo}/commit/{commit}"}


def _get_upload_mode(path: str) -> dict[str, object]:
    mode = "lfs" if path.endswith((".safetensors", ".model")) else "regular"
    return {"path": path, "uploadMode": mode, "shouldIgnore": False}
