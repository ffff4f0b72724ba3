"""However a table was put together, it holds and finds the same."""

import random

import pytest
from grids import GLUE1, GLUE2, parse_resources, searched

from gridkit.base.errors import SourceError
from gridkit.broker.glue import ldif
from gridkit.broker.table import nested, resources, source
from gridkit.broker.table.column import Column
from gridkit.broker.table.combining import combine
from gridkit.broker.table.resources import Resources
from gridkit.broker.table.rowsets import to_rows
from gridkit.broker.table.snapshot import load_resources
from gridkit.classad import parse_ad

CELLS = ["1", "1.0", "true", "2 * 3", "6", "-0.0", "0.0", '"a"', '"A"', 'strcat("b")', '"b"']
CELLS += ['{"a", "B"}', '{"b"}', "undefined", "1e300", "Wide + 1", "[N = 1]", "{[N = 2]}"]


def contents(table):
    return [table.ad(row) for row in range(table.size)], table.view_rows, dict(table.storage)


def random_ces(rng, names):
    form = 'GlueCEUniqueID = "{}"; Wide = {}; {} = {}; GlueVOViews = {{{}}}'
    view = '[GlueCEAccessControlBaseRule = {"VO:x"}; Wide = 7]'
    return [
        parse_ad(
            form.format(
                name,
                rng.randrange(400),
                rng.choice("AAAB"),
                rng.choice(CELLS),
                rng.choice(["", view]),
            )
        )
        for name in names
    ]


@pytest.mark.parametrize(("seed", "size"), [*enumerate([1, 5, 5, 30, 30, 255, 400])])
def test_combined_tables_equal_one_of_the_same_ads(seed, size):
    rng = random.Random(seed)
    names = [f"ce{number}" for number in range(size)]
    own = rng.sample([*names, "CE0", "new"], rng.randint(1, min(size, 12)))
    top, bottom = random_ces(rng, own), random_ces(rng, names)
    combined = combine(Resources.from_ads(top), Resources.from_ads(bottom))
    whole = Resources.from_ads(top + [ad for name, ad in zip(names, bottom) if name not in own])
    assert [whole.id(row) for row in range(whole.size)] == combined.ids(combined.everything)
    assert combined.view_rows == whole.view_rows
    assert combined.rows_of(["ce0"]) == sum(
        1 << row for row in range(whole.size) if whole.id(row) == "ce0"
    )
    for key in ("a", "b", "wide"):
        found, expected = combined.attribute(key), whole.attribute(key)
        for code, wanted in zip(found.codes, expected.codes):
            assert repr(found.values[code]) == repr(expected.values[wanted])
            assert type(found.values[code]) is str or found.cell(code) == expected.cell(wanted)
        assert found.member("b") == expected.member("b")
        assert found.formula_rows == expected.formula_rows
        assert found.missing_rows == expected.missing_rows
        assert found.compare("<=", "a") == expected.compare("<=", "a")
        for number in (0, 1, 6, 200):
            assert found.equal_to(number) == expected.equal_to(number)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_reading_in_small_parts_changes_nothing(tmp_path, monkeypatch, line_end):
    text = "# é\n" + searched(GLUE2.replace("FreeSlots: 2", "FreeSlots: é")) + searched(GLUE1)
    expected = parse_resources(text, "f")
    assert expected.problems
    wanted = contents(expected)
    monkeypatch.setattr(source, "_BLOCK", 97)
    monkeypatch.setattr(source, "_MOST_IN_MEMORY", 1000)
    monkeypatch.setattr(resources, "_ROWS_AT_ONCE", 1)
    monkeypatch.setattr(nested, "_BLOCK", 2)
    monkeypatch.setattr(ldif, "_MOST_OPEN_ENTRIES", 1)
    monkeypatch.setattr(ldif, "_MOST_KNOWN_LINES", 3)
    path = tmp_path / "grid"
    path.write_bytes(text.replace("\n", line_end).encode())
    for _ in ("cold", "warm"):
        found = load_resources(str(path))
        assert contents(found) == wanted
        assert found.problems == expected.problems


def test_a_wrong_byte_in_a_later_block_has_its_line():
    with source.new_source() as copy, pytest.raises(SourceError) as raised:
        source.copy_text([b"a\r", b"\nb\n\xc3", b"\xa9\n", b"\xff\n"], "f", copy)
    assert raised.value.line == 4


@pytest.mark.parametrize("distinct", [3, 700, 70_000])
def test_a_value_has_the_same_rows_at_the_first_search_and_at_later_ones(distinct):
    values = [*range(distinct)] * 2
    column = Column.of_values(values)
    for value in (distinct - 1, 0, 1, distinct - 1):
        assert to_rows(column.equal_to(value)) == [value, distinct + value]


def test_common_and_rare_members_are_found_together():
    lists = [["all", *["A"] * (row % 2), *["a"] * (row == 8)] for row in range(100)]
    assert to_rows(Column.of_values(lists).member("a")[0]) == sorted([8, *range(1, 100, 2)])
