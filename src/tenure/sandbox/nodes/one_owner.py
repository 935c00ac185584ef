"""Runs a command whose `chown` does nothing: `python -m tenure.sandbox.nodes.one_owner COMMAND...`.

A node has one uid, so a change of owner could only fail. The kubelet asks for one when a pod has
`runAsUser` or `fsGroup`, and containerd does when an image has files that are not root's. A seccomp
filter, which every descendant inherits, makes those calls succeed with no effect.
"""

import ctypes
import os
import platform
import struct
import sys

# For each processor: its audit number, and the numbers of the system calls of the chown family.
CALLS = {"x86_64": (0xC000003E, (92, 93, 94, 260)), "aarch64": (0xC00000B7, (54, 55))}
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL_NUMBER, ARCHITECTURE = 0, 4
ALLOW, SUCCEED = 0x7FFF0000, 0x00050000
SET_NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2


def ignore_chown() -> None:
    architecture, calls = CALLS[platform.machine()]
    # Each instruction is an operation, how many to skip if true and if false, and a value.
    program = [
        (LOAD, 0, 0, ARCHITECTURE),
        (JUMP_IF_EQUAL, 0, len(calls) + 1, architecture),
        (LOAD, 0, 0, CALL_NUMBER),
        *((JUMP_IF_EQUAL, len(calls) - index, 0, call) for index, call in enumerate(calls)),
        (RETURN, 0, 0, ALLOW),
        (RETURN, 0, 0, SUCCEED),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
    prctl(SET_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero)
    if prctl(SET_SECCOMP, ctypes.c_ulong(FILTER), header, zero, zero):
        sys.exit("the kernel lacks seccomp filters; boot one with CONFIG_SECCOMP_FILTER")


if __name__ == "__main__":
    ignore_chown()
    os.execvp(sys.argv[1], sys.argv[1:])
