import pytest
from sites import write

from gridkit.base.errors import SourceError
from gridkit.client.configuration import Configuration

BROKEN = ["lb.example.org:9000", '{{"a:9000"}, {b:9000}}', '{"a:9000"', '"a:9000', "https://lb:9000", "", '{"a";\n"b"}', "a:1 # x = 1; y\n"]  # fmt: skip
FILES = [
    '[ VirtualOrganisation = "v"; LBAddresses = %s; NSAddresses = "ns"; ]',
    '[\n NSAddresses = "ns";\n lbaddresses = %s\n]',
    '# LBAddresses = "old";\nLBAddresses = %s\nNSAddresses = "ns";\nRank = 1;',
    '[ WmsClient = [ LBAddresses = %s ]; NSAddresses = "ns" ]',
]


@pytest.mark.parametrize("form", FILES)
def test_a_syntax_error_in_lb_addresses_is_a_warning(gk, form):
    for value in BROKEN:
        configuration = Configuration(per_vo=str(write("vo.conf", form % value)))
        assert (configuration.brokers(), len(configuration.warnings)) == (["ns"], 1), value
    with pytest.raises(SourceError):
        Configuration(per_vo=str(write("vo.conf", (form % BROKEN[0]).replace('"ns"', "ns:7772"))))
