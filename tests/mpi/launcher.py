"""The command that starts ranks under Open MPI 4, Open MPI 5 or MPICH. As a program, it runs that command.

    launcher.py [tcp] [unbound] [unbuffered] -n RANKS PROGRAM ...

Meson sets RWFLOW_MPIEXEC and RWFLOW_MPI_KIND. With RWFLOW_TEST_HOSTS, which `tools/test-mpi --namespaces` sets, the
ranks take turns on its hosts, RWFLOW_TEST_AGENT stands in for ssh, and RWFLOW_TEST_INTERFACE for the loopback.
"""

import os
import sys
from collections.abc import Collection
from pathlib import Path

MPIEXEC = os.environ["RWFLOW_MPIEXEC"]
KIND = os.environ["RWFLOW_MPI_KIND"]
HOST_FILE = os.environ.get("RWFLOW_TEST_HOSTS")
MACHINES = len(Path(HOST_FILE).read_text().split()) if HOST_FILE else 1
AGENT = os.environ.get("RWFLOW_TEST_AGENT", "")
INTERFACE = os.environ.get("RWFLOW_TEST_INTERFACE", "lo")


def open_mpi(wishes: Collection[str]) -> list[str]:
    shared = "vader" if KIND == "ompi4" else "sm"
    settings = {
        "pml": "ob1",
        "btl": "self,tcp" if "tcp" in wishes or HOST_FILE else f"self,{shared}",
        "btl_tcp_if_include": INTERFACE,
    }
    # Containers often forbid one process to read another, so shared memory copies twice.
    if KIND == "ompi4":
        settings |= {"btl_vader_single_copy_mechanism": "none", "oob_tcp_if_include": INTERFACE}
    else:
        settings["smsc"] = "^cma"
    if "unbuffered" in wishes:  # A packet of records then waits for its receive.
        settings[f"btl_{shared}_eager_limit"] = "512"
    words = [MPIEXEC, "--allow-run-as-root"]
    if "uncrowded" not in wishes:  # With this flag, Open MPI 5 does not bind by default.
        words.append("--oversubscribe")
    if "unbound" in wishes:
        words += ["--bind-to", "none"]
    if HOST_FILE:
        words += ["--default-hostfile", HOST_FILE, "--map-by", "node"]
        words += ["--mca", "plm_rsh_agent", AGENT] if KIND == "ompi4" else ["--prtemca", "plm_ssh_agent", AGENT]
    for name, value in settings.items():
        words += ["--mca", name, value]
    return words


def mpich(wishes: Collection[str]) -> list[str]:
    # It is built on libfabric or on UCX.
    settings = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": INTERFACE, "UCX_TLS": "self,tcp", "UCX_NET_DEVICES": INTERFACE}
    settings["MPIR_CVAR_CH4_CMA_ENABLE"] = "0"
    if "tcp" in wishes:
        settings["MPIR_CVAR_NOLOCAL"] = "1"
    words = [MPIEXEC, "-iface", INTERFACE]
    if HOST_FILE:
        words += ["-f", HOST_FILE, "-launcher", "rsh", "-launcher-exec", AGENT]
    for name, value in settings.items():
        words += ["-genv", name, value]
    return words


def launcher(*wishes: str) -> list[str]:
    """Without the wish "uncrowded", there may be more ranks than cores."""
    return mpich(wishes) if KIND == "mpich" else open_mpi(wishes)


if __name__ == "__main__":
    start = sys.argv.index("-n")
    command = [*launcher(*sys.argv[1:start]), *sys.argv[start:]]
    os.execv(command[0], command)
