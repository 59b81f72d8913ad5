"""Two hosts, each a network namespace with its own /dev/shm, joined by a rate-limited veth pair."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

# A host's processes inherit none of the caller's discovery and transport settings.
DDS_VARIABLE_PREFIXES = (
    "FASTDDS_",
    "FASTRTPS_",
    "ROS_AUTOMATIC_DISCOVERY_RANGE",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
    "ROS_STATIC_PEERS",
    "ROS2_EASY_MODE",
)
VEHICLE_ADDRESS, TOPSIDE_ADDRESS = "10.213.0.1", "10.213.0.2"
QUEUE_LIMIT_BYTES = 1_500_000  # 1000 packets, as on Ethernet


class NamespaceError(Exception):
    """This machine lacks the privileges, programs or kernel modules for a `Tether`."""


class Host(ExitStack):
    """Closing it kills its processes, which removes its namespaces."""

    def __init__(self):
        super().__init__()
        command = ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"]
        holder = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        if not holder.stdout.readline():
            self.close()
            raise NamespaceError("unshare --net --mount requires CAP_SYS_ADMIN")
        self.pid = holder.pid
        self._prefix = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--wd"]

    def run_command(self, command):
        """Run `command`, which is split at spaces, and return its output."""
        result = subprocess.run([*self._prefix, *command.split()], capture_output=True, text=True)
        if result.returncode:
            raise NamespaceError(f"{command}: {result.stderr.strip()}")
        return result.stdout

    def start_python(self, *arguments, environment=(), **options):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(DDS_VARIABLE_PREFIXES)
        }
        command = [*self._prefix, "setpriv", "--pdeathsig=KILL", sys.executable, *arguments]
        process = subprocess.Popen(command, env=inherited | dict(environment), **options)
        self.enter_context(process)
        self.callback(process.kill)
        return process


class Tether(ExitStack):
    """The hosts `vehicle` and `topside`. Only the vehicle's transmission is rate-limited."""

    def __init__(self, megabit_rate, shared_memory_size="1g"):
        super().__init__()
        with ExitStack() as stack:
            self.vehicle, self.topside = stack.enter_context(Host()), stack.enter_context(Host())
            self.vehicle.run_command(
                f"ip link add tether type veth peer name tether netns {self.topside.pid}"
            )
            for host, address in ((self.vehicle, VEHICLE_ADDRESS), (self.topside, TOPSIDE_ADDRESS)):
                host.run_command(f"mount -t tmpfs -o size={shared_memory_size} tmpfs /dev/shm")
                host.run_command("ip link set lo up")
                host.run_command(f"ip address add {address}/30 dev tether")
                host.run_command("ip link set tether addrgenmode none")  # no IPv6 packets
                host.run_command("ip link set tether up")
            self.set_rate(megabit_rate)
            self.push(stack.pop_all())

    def set_rate(self, megabit_rate):
        burst_bytes = max(4000, round(25 * megabit_rate))  # 0.2 ms
        self.vehicle.run_command(
            f"tc qdisc replace dev tether root tbf rate {megabit_rate}mbit "
            f"burst {burst_bytes} limit {QUEUE_LIMIT_BYTES}"
        )

    def count_transmitted_bytes(self):
        """Return the number of bytes that have left the vehicle."""
        (link,) = json.loads(self.vehicle.run_command("ip -json -statistics link show tether"))
        return link["stats64"]["tx"]["bytes"]
