"""Serves a folder as the stores for which there is no server to run: read-only, in small pages."""

import hashlib
import json
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from relay import Server

PAGE = 4


def tag(path):
    return hashlib.sha1(path.read_bytes()).hexdigest()


class Simulated(Server):
    def __init__(self, root, tls=None):
        super().__init__(tls)
        self.root = root
        self.honours_conditions = self.honours_ranges = True
        self.requests = []

    def answer(self, request):
        self.requests.append(request)
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query or request.body.decode()))
        routes = {
            "/storage/v1/b/bucket/o/?(.*)": self.gcs,
            "/webhdfs/v1/(.*)": self.webhdfs,
            "/api/datasets/owner/name/(?:tree|paths-info)/main/?(.*)": self.hub,
            "(?:/datasets/owner/name/resolve/main|/web)/(.*)": self.web,
        }
        for pattern, serve in routes.items():
            if found := re.fullmatch(pattern, unquote(url.path)):
                return serve(request, self.root / found[1], query)
        return request.reply(404)

    def name(self, path):
        return str(path.relative_to(self.root))

    def page(self, folder, is_recursive, start):
        start = int(start or 0)
        paths = sorted(folder.rglob("*") if is_recursive else folder.glob("*"))
        return paths[start : start + PAGE], str(start + PAGE) if start + PAGE < len(paths) else None

    def web(self, request, path, _):
        if not path.is_file():
            return request.reply(404)
        content, headers = path.read_bytes(), {"ETag": f'"{tag(path)}"'}
        if self.honours_conditions and request.headers.get("If-Match", tag(path)).strip('"') != tag(
            path
        ):
            return request.reply(412)
        if "Range" not in request.headers or not self.honours_ranges:
            return request.reply(200, content, headers)
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return request.reply(206, content[first : last + 1], headers)

    def gcs(self, request, path, query):
        def item(path):
            size, time = str(path.stat().st_size), "2027-01-01T00:00:00Z"
            return {"name": self.name(path), "size": size, "etag": tag(path), "updated": time}

        if path == self.root:
            is_recursive = "delimiter" not in query
            paths, token = self.page(
                path / query.get("prefix", ""), is_recursive, query.get("pageToken")
            )
            prefixes = [f"{self.name(it)}/" for it in paths if it.is_dir() and not is_recursive]
            items = [item(it) for it in paths if it.is_file()]
            return send(request, {"items": items, "prefixes": prefixes, "nextPageToken": token})
        if query.get("alt") == "media" or not path.is_file():
            return self.web(request, path, query)
        return send(request, item(path))

    def webhdfs(self, request, path, query):
        def status(path, suffix):
            kind, stat = "FILE" if path.is_file() else "DIRECTORY", path.stat()
            time = stat.st_mtime_ns // 10**6
            return {
                "length": stat.st_size,
                "modificationTime": time,
                "pathSuffix": suffix,
                "type": kind,
            }

        if not path.exists():
            return request.reply(404)
        if query["op"] == "GETFILESTATUS":
            return send(request, {"FileStatus": status(path, "")})
        if query["op"] == "OPEN":
            content = path.read_bytes()[int(query.get("offset", 0)) :]
            return request.reply(200, content[: int(query.get("length", len(content)))])
        rest = [it for it in sorted(path.iterdir()) if it.name > query.get("startAfter", "")]
        listing = {"FileStatuses": {"FileStatus": [status(it, it.name) for it in rest[:PAGE]]}}
        return send(
            request,
            {"DirectoryListing": {"partialListing": listing, "remainingEntries": len(rest[PAGE:])}},
        )

    def hub(self, request, path, query):
        def info(path):
            if path.is_dir():
                return {"type": "directory", "path": self.name(path)}
            return {
                "type": "file",
                "path": self.name(path),
                "size": path.stat().st_size,
                "oid": tag(path),
            }

        if request.command == "POST":
            return send(request, [info(it) for it in [path / query["paths"]] if it.exists()])
        paths, cursor = self.page(path, "recursive" in query, query.get("cursor"))
        link = {"Link": f'<{self.url}/?cursor={cursor}>; rel="next"'} if cursor else {}
        return send(request, list(map(info, paths)), link)


def send(request, document, headers=()):
    request.reply(200, json.dumps(document).encode(), headers)
