"""gk-brokerinfo: tell a running job what the broker knew when it chose the CE."""

from __future__ import annotations

from gridkit.base.errors import EXIT_OK, did_you_mean, printable
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import say
from gridkit.node.brokerinfo import BrokerInfo, find_broker_info

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Each function as it is typed, with its arguments.
_FUNCTIONS: dict[str, Callable[..., list[object]]] = {
    "getCE": BrokerInfo.ce,
    "getVirtualOrganization": BrokerInfo.vo,
    "getDataAccessProtocol": BrokerInfo.access_protocols,
    "getInputData": BrokerInfo.inputs,
    "getSEs": BrokerInfo.ses,
    "getCloseSEs": BrokerInfo.close_ses,
    "getSEMountPoint SE": BrokerInfo.mount_point,
    "getSEFreeSpace SE": BrokerInfo.free_space,
    "getLFN2SFN LFN": BrokerInfo.replicas,
    "getSEProtocols SE": BrokerInfo.protocols,
    "getSEPort SE PROTOCOL": BrokerInfo.port,
}


def main(argv: list[str]) -> int:
    parser = Parser("gk-brokerinfo", "Answer a question from a job's .BrokerInfo, a value a line.")
    parser.add_argument("-v", "--verbose", action="store_true", help="say which file is read")
    parser.add_argument("-f", "--file", help="by default, the running job's own")
    parser.add_argument("function", metavar="FUNCTION", help=", ".join(_FUNCTIONS))
    parser.add_argument("arguments", nargs="*", default=[], metavar="ARGUMENT")
    options = parser.parse_args(argv)
    usages = {usage.split()[0].lower(): usage for usage in _FUNCTIONS}
    usage = usages.get(options.function.lower())
    if usage is None:
        hint = did_you_mean(options.function, [each.split()[0] for each in _FUNCTIONS])
        parser.error(f"there is no function {printable(options.function)}{hint}")
    if len(options.arguments) != usage.count(" "):
        parser.error(f"expected {usage}")
    path = options.file or find_broker_info()
    if options.verbose:
        say(f"reading {path}")
    for value in _FUNCTIONS[usage](BrokerInfo(path), *options.arguments):
        print(printable(str(value)))
    return EXIT_OK
