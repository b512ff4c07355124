"""Runs a program under the restrictions of Lambda's sandbox.

    unshare --map-root-user --mount python3 lambda_sandbox.py [--user UID] PROGRAM

The program gets an empty /tmp, a read-only /dev without `fd` and `shm`, and 1,024 descriptors, and
PR_SET_CHILD_SUBREAPER fails. It also inherits descriptor 200, as a runtime inherits some from Lambda.
"""

import argparse
import ctypes
import errno
import os
import platform
import resource
import struct

LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS = 0x20000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 1, 32, 1 << 12, 1 << 14, 1 << 18
PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 22, 36, 38
SECCOMP_MODE_FILTER, SECCOMP_RET_ERRNO, SECCOMP_RET_ALLOW = 2, 0x00050000, 0x7FFF0000
BPF_LOAD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06
SYS_PRCTL = {"x86_64": 157, "aarch64": 167}


def call_libc(name: str, *arguments: int | bytes | None) -> None:
    converted = [ctypes.c_ulong(value) if isinstance(value, int) else value for value in arguments]
    if getattr(LIBC, name)(*converted) != 0:
        raise OSError(ctypes.get_errno(), f"{name}{arguments}: {os.strerror(ctypes.get_errno())}")


def replace_mounts() -> None:
    call_libc("unshare", CLONE_NEWNS)
    call_libc("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
    devices = {path: os.open(path, os.O_PATH) for path in ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")}
    call_libc("mount", b"tmpfs", b"/dev", b"tmpfs", 0, b"mode=755")
    for path, descriptor in devices.items():
        os.close(os.open(path, os.O_CREAT))
        call_libc("mount", f"/proc/self/fd/{descriptor}".encode(), path.encode(), None, MS_BIND, None)
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{descriptor}", f"/dev/{name}")
    call_libc("mount", None, b"/dev", None, MS_REMOUNT | MS_BIND | MS_RDONLY, None)
    call_libc("mount", b"tmpfs", b"/tmp", b"tmpfs", 0, b"mode=1777")


def deny_subreaper() -> None:
    # Each instruction is (opcode, jump offset if true, jump offset if false, operand).
    # In seccomp_data, the system call's number is at offset 0 and its first argument at offset 16.
    instructions = [
        (BPF_LOAD, 0, 0, 0),
        (BPF_JUMP_IF_EQUAL, 0, 3, SYS_PRCTL[platform.machine()]),
        (BPF_LOAD, 0, 0, 16),
        (BPF_JUMP_IF_EQUAL, 0, 1, PR_SET_CHILD_SUBREAPER),
        (BPF_RETURN, 0, 0, SECCOMP_RET_ERRNO | errno.EPERM),
        (BPF_RETURN, 0, 0, SECCOMP_RET_ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *fields) for fields in instructions))
    call_libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    sock_fprog = struct.pack("HP", len(instructions), ctypes.addressof(code))
    call_libc("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, sock_fprog, 0, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--user", type=int, help="the user and group id to switch to")
    parser.add_argument("program")
    arguments = parser.parse_args()
    # Opened first, because the new /tmp may hide it.
    program_descriptor = os.open(arguments.program, os.O_RDONLY)
    replace_mounts()
    deny_subreaper()
    os.dup2(os.open("/dev/null", os.O_RDONLY), 200)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    if arguments.user is not None:
        os.setgroups([])
        os.setgid(arguments.user)
        os.setuid(arguments.user)
    os.chdir("/")
    os.execve(program_descriptor, [arguments.program], os.environ)


if __name__ == "__main__":
    main()
