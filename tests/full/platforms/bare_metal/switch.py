"""A switch between two QEMU sockets. Once the machine on `port` has used VLAN 7, that port carries nothing else.

It writes the source address of the first tagged IPv4 packet to the file `tagged`.
"""

import socket
import threading

TAG, IPV4 = b"\x81\x00\x00\x07", b"\x08\x00"
is_tagged = has_noted = False


def listen(path):
    server = socket.socket(socket.AF_UNIX)
    server.bind(path)
    server.listen()
    return server


def carry(source, target, change):
    frames = source.makefile("rb")
    while size := int.from_bytes(frames.read(4), "big"):
        if frame := change(frames.read(size)):
            target.sendall(len(frame).to_bytes(4, "big") + frame)


def from_machine(frame):
    global is_tagged, has_noted
    if frame[12:16] != TAG:
        return None if is_tagged else frame
    is_tagged = True
    if frame[16:18] == IPV4 and not has_noted:
        with open("tagged", "w") as note:
            has_noted = note.write(socket.inet_ntoa(frame[30:34]))
    return frame[:12] + frame[16:]


uplink, port = (server.accept()[0] for server in [listen("uplink"), listen("port")])
to_machine = lambda frame: frame[:12] + TAG + frame[12:] if is_tagged else frame
threading.Thread(target=carry, args=(uplink, port, to_machine), daemon=True).start()
carry(port, uplink, from_machine)
