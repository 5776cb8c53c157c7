"""Counts the frames on the lab's network until standard input closes, and prints the counts as JSON."""

import json
import select
import socket
import sys
from collections import Counter

EVERY_PROTOCOL, IPV4, UDP = 0x0003, b"\x08\x00", 17
PORTS = {4789: "vxlan", 7441: "wireguard"}

payload = sys.argv[1].encode()
capture = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(EVERY_PROTOCOL))
capture.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
counts = Counter(payload=0, vxlan=0, wireguard=0, fragments=0)
print("capturing", flush=True)
while capture in select.select([capture, sys.stdin], [], [])[0]:
    frame = capture.recv(1 << 16)
    if frame[12:14] != IPV4:
        continue
    counts["payload"] += payload in frame
    counts["fragments"] += int.from_bytes(frame[20:22], "big") & 0x3FFF != 0
    if frame[23] == UDP and (kind := PORTS.get(int.from_bytes(frame[36:38], "big"))):
        counts[kind] += 1
print(json.dumps(counts))
