"""Azure's metadata service and WireServer on one port, after Microsoft's reference and its agent, WALinuxAgent.

It serves `instance.json`, and appends the state of each valid health report to `reports`.
"""

import http.server
import sys
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

CONTAINER, INSTANCE, INCARNATION = "c6d5526c-5ac2-4200-b6e2-56f2b70c5ab2", "b61f93d0-e1ed-40b2.spot-1", "7"
GOAL = f"""\ufeff<?xml version="1.0" encoding="utf-8"?>\r
<GoalState xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">\r
  <Version>2012-11-30</Version><Incarnation>{INCARNATION}</Incarnation>\r
  <Machine><ExpectedState>Started</ExpectedState></Machine>\r
  <Container><ContainerId>{CONTAINER}</ContainerId><RoleInstanceList><RoleInstance>\r
    <InstanceId>{INSTANCE}</InstanceId><State>Started</State>\r
  </RoleInstance></RoleInstanceList></Container>\r
</GoalState>"""


class Azure(http.server.BaseHTTPRequestHandler):
    def answer(self, status, text=""):
        self.send_response(status)
        self.send_header("Content-Length", len(text.encode()))
        self.end_headers()
        self.wfile.write(text.encode())

    def wire_component(self):
        url = urlsplit(self.path)
        if url.path.rstrip("/") == "/machine" and self.headers["x-ms-version"] == "2012-11-30":
            return parse_qs(url.query).get("comp")

    def do_GET(self):
        url = urlsplit(self.path)
        if self.wire_component() == ["goalstate"]:
            self.answer(200, GOAL)
        elif self.headers["Metadata"] != "true" or "X-Forwarded-For" in self.headers or "api-version=" not in url.query:
            self.answer(400)
        elif url.path == "/metadata/instance":
            self.answer(200, open("instance.json").read())
        elif url.path == "/metadata/identity/oauth2/token":
            self.answer(200, '{"access_token": "of-the-role"}')
        else:
            self.answer(404)

    def do_POST(self):
        report = ElementTree.fromstring(self.rfile.read(int(self.headers["Content-Length"])))
        role = "Container/RoleInstanceList/Role/"
        ids = [report.findtext(path) for path in ("GoalStateIncarnation", "Container/ContainerId", role + "InstanceId")]
        if self.wire_component() != ["health"] or report.tag != "Health" or ids != [INCARNATION, CONTAINER, INSTANCE]:
            return self.answer(400)
        with open("reports", "a") as reports:
            print(report.findtext(role + "Health/State"), report.findtext(role + "Health/Details/Description", ""), file=reports)
        self.answer(200)


http.server.ThreadingHTTPServer((sys.argv[1], 8080), Azure).serve_forever()
