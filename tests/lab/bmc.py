"""A small BMC for QEMU's ipmi-bmc-extern, which serves DCMI's power reading.

Usage: bmc.py SOCKET CONTROL_FILE

CONTROL_FILE is read on each request. It holds a number of watts, `inactive`,
`unsupported` or `silent`. Each request is logged on standard output.
"""

import socket
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path

END_OF_MESSAGE, END_OF_COMMAND, ESCAPE = 0xA0, 0xA1, 0xAA
APPLICATION, TRANSPORT, DCMI = 0x06, 0x0C, 0x2C
INVALID_COMMAND = b"\xc1"


class Bmc:
    def __init__(self, control: Path) -> None:
        self.control = control
        self.global_enables = 0

    def answer(self, function: int, command: int, data: bytes) -> bytes | None:
        """The completion code and data, or None for silence."""
        if (function, command) == (DCMI, 0x02) and data[:1] == b"\xdc":
            return self.power_reading()
        if (function, command) == (TRANSPORT, 0x02) and data[:2] == b"\2\3":
            return bytes([0, 0x11, 127, 0, 0, 9])  # The IP address of LAN channel 2
        if function != APPLICATION:
            return INVALID_COMMAND
        if command == 0x2E:
            self.global_enables = data[0]
        return {
            0x01: bytes([0, 0x20, 1, 1, 0, 2, 0, 0, 0, 0, 1, 0]),  # Get Device ID
            0x2E: b"\0",  # Set BMC Global Enables
            0x2F: bytes([0, self.global_enables]),
            0x30: b"\0",  # Clear Message Flags
            0x31: b"\0\0",  # Get Message Flags
        }.get(command, INVALID_COMMAND)

    def power_reading(self) -> bytes | None:
        mode = self.control.read_text().strip()
        if mode == "silent":
            return None
        if mode == "unsupported":
            return INVALID_COMMAND
        # An inactive BMC shows watts too, so that a reader must heed the state.
        watts = int(mode) if mode.isdigit() else 99
        state = 0x40 if mode.isdigit() else 0
        statistics = (watts, watts // 2, watts * 2, watts * 9 // 10)
        period = (int(time.time()), 1000)
        return b"\0\xdc" + struct.pack("<4H2IB", *statistics, *period, state)


def messages(wire: socket.socket) -> Iterator[bytes]:
    message, escaped = bytearray(), False
    while received := wire.recv(4096):
        for byte in received:
            if byte in (END_OF_MESSAGE, END_OF_COMMAND):
                if byte == END_OF_MESSAGE:
                    yield bytes(message)
                message.clear()
            elif byte == ESCAPE:
                escaped = True
            else:
                message.append(byte & ~0x10 if escaped else byte)
                escaped = False


def frame(message: bytes) -> bytes:
    framed = bytearray()
    for byte in message + bytes([-sum(message) & 0xFF]):
        special = byte in (END_OF_MESSAGE, END_OF_COMMAND, ESCAPE)
        framed.extend([ESCAPE, byte | 0x10] if special else [byte])
    return bytes([*framed, END_OF_MESSAGE])


def main(path: str, control: str) -> None:
    bmc = Bmc(Path(control))
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen(1)
        wire, _ = server.accept()
        for message in messages(wire):
            sequence, address, command = message[:3]
            print(f"function={address >> 2:02x} command={command:02x}", flush=True)
            answer = bmc.answer(address >> 2, command, message[3:-1])
            if answer is not None:
                wire.sendall(frame(bytes([sequence, address | 4, command]) + answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
