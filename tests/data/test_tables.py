"""Tables as people save them give the same result as a clean one."""

import re

import numpy as np
import pytest

from sb3_adversarial import Demonstrations
from tests.episodes import FLAT, IDS, assert_is_the_sample

HEADER = ["episode", "obs_0", "obs_1", "obs_2", "action_0", "action_1", "reward"]
ROWS = [
    [str(episode), *map(str, obs), *map(str, action), str(reward)]
    for episode, obs, action, reward in zip(IDS, FLAT["observations"], FLAT["actions"], FLAT["rewards"], strict=True)
]


def text(header=HEADER, rows=ROWS, separator=","):
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def vectors(form):
    rows = [[row[0], form(row[1:4]), form(row[4:6]), row[6]] for row in ROWS]
    return text(["episode", "obs", "action", "reward"], rows)


CLEAN = text()
VARIANTS = {
    "clean": CLEAN,
    **{f"separator {separator!r}": text(separator=separator) for separator in (";", "\t", "|", " ", ", ", "   ")},
    "decimal commas": text(separator=";").replace(".", ","),
    "quoted decimal commas": text(rows=[[f'"{cell}"'.replace(".", ",") for cell in row] for row in ROWS]),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": text(separator="\t").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "upper case": CLEAN.upper(),
    "spaced names": text([name.replace("_", " ").title() for name in HEADER]),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n") + ",,,,,,\n",
    "rows of white space": CLEAN.replace("\n", "\n \t\t\n"),
    "title rows": "Robot log, 12 May\nrun,3\n\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + text(separator=";"),
    "commented header": "# " + CLEAN,
    "index column": text(["", *HEADER], [[str(index), *row] for index, row in enumerate(ROWS)]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "columns in another order": text(HEADER[::-1], [row[::-1] for row in ROWS]),
    "remarks": text([*HEADER, "note"], [[*row, "went well"] for row in ROWS]),
    "named episodes": text(rows=[[f"run {row[0]}", *row[1:]] for row in ROWS]),
    "repeated header": text(rows=[*ROWS[:4], HEADER, *ROWS[4:]]),
    "NumPy vectors": vectors(lambda cells: f"[ {'  '.join(cells)}]"),
    "list vectors": vectors(lambda cells: f'"[{", ".join(cells)}]"'),
    "printed arrays": vectors(lambda cells: f'"array([{", ".join(cells)}], dtype=float32)"'),
}


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, **hints):
        (tmp_path / "log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Demonstrations.load(tmp_path / "log.csv", **hints)

    return write_and_load


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(load, name):
    assert_is_the_sample(load(VARIANTS[name]), final=False)


def test_column_numbers_sort_as_numbers(load):
    numbers = sorted(map(str, range(12)))
    demonstrations = load(text([f"obs_{number}" for number in numbers], [numbers] * 2))
    assert demonstrations.transitions().obs[0].tolist() == list(range(12))


@pytest.mark.parametrize("cell", ["", "oops", "NaN", "#DIV/0!", "1.2.3", "inf"])
@pytest.mark.parametrize("row", [0, 5])
def test_a_bad_cell_is_reported_with_its_row_and_column(load, cell, row):
    rows = [list(cells) for cells in ROWS]
    rows[row][2] = cell
    with pytest.raises(ValueError, match=rf"log.csv, row {row + 2}, column 'obs_1'.*{re.escape(cell or 'missing')}"):
        load(text(rows=rows))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(rows=[*ROWS[:3], [*ROWS[3], "7"], *ROWS[4:]]), "row 5, has 8 cells"),
        (text(rows=[*ROWS, ROWS[0][:3]]), "row 12, column 'obs_2'.* is missing"),
        (text(rows=ROWS[::2] + ROWS[1::2]), "not together"),
        (CLEAN.replace("obs_1", "obs_4"), "skip or repeat"),
        (CLEAN.replace("action_1", "reward"), "more than one column"),
        ("obs;action\n1,234;1\n2,500;0\n", "decimal="),
        (",".join(HEADER), "no table of numbers"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


def test_no_header_needs_hints(load):
    content = text(ROWS[0], ROWS[1:])
    with pytest.raises(ValueError, match="observations="):
        load(content)
    assert_is_the_sample(load(content, episode_ids=0, observations=[1, 2, 3], actions=[4, 5], rewards=6), final=False)


def test_observations_and_actions_in_two_files(tmp_path):
    for name in ("observations", "actions"):
        np.savetxt(tmp_path / f"{name}.csv", FLAT[name])
    assert_is_the_sample(Demonstrations.load(tmp_path, episode_length=[4, 2, 4]), final=False, rewards=False)


def test_a_long_table_that_turns_untidy_keeps_every_row_and_its_number(tmp_path):
    path = tmp_path / "long.csv"
    lines = ["Title", "obs_0,action_0", *(f"{step}.5,{step}" for step in range(10_000))]
    lines[9002] = '"9000.5",9000'
    lines.insert(300, "")
    path.write_text("\n".join(lines))
    steps = Demonstrations.load(path, episode_length=10_000).transitions()
    np.testing.assert_array_equal(steps.obs.ravel(), np.arange(len(steps.obs)) + 0.5)
    assert len(steps.obs) >= 9_999
    lines[9499] = "oops,1"
    path.write_text("\n".join(lines))
    with pytest.raises(ValueError, match="row 9500, column 'obs_0'"):
        Demonstrations.load(path, episode_length=10_000)


def with_cells(row, **changes):
    rows = [list(cells) for cells in ROWS]
    for name, cell in changes.items():
        rows[row][HEADER.index(name)] = cell
    return rows


def with_notes(notes):
    return text([*HEADER, "note"], [[*row, notes.get(index, "ok")] for index, row in enumerate(ROWS)])


SUMS = ["", *(f"{sum(float(row[column]) for row in ROWS):.2f}" for column in range(1, 7))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(rows=with_cells(4, episode="#N/A", obs_0="#N/A")), "row 6, column .* holds '#N/A'"),
        (text(rows=with_cells(2, episode="#REF!")), "row 4, column 'episode' holds '#REF!'"),
        (text(rows=[["nan"] * 7, *ROWS]), "row 2, column"),
        (text(rows=[["0", "", "", "", "", "", ""], *ROWS]), "row 2, column 'obs_0' is missing"),
        (with_notes({7: '"slipped'}), "row 9, opens a quote"),
        (with_notes({2: '"slipped', 6: '"again'}), "row 4, opens a quote"),
        (text(HEADER[1:], [row[1:] for row in [*ROWS, SUMS]]), "row 12 holds the sums"),
        ("obs;action\n" + "1;0\n" * 300 + "1,250;1\n", "row 302, column 'obs' holds '1,250'.*decimal=','"),
        ("obs;action\n" + "0.5;0\n" * 300 + "1,250;1\n", "row 302, column 'obs' holds '1,250'"),
        ("obs,action\n0.5,N\n0.6,F\n", "action_map="),
        ("obs_0 obs_1 action\n0.5 0.1 1\n0.6 1\n0.5 0.1 1\n0.5 0.1 1\n", "row 3, has 2 cells"),
    ],
    ids=lambda value: value[:20],
)
def test_rows_and_digits_are_never_lost_in_silence(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


def test_an_empty_first_row_is_mentioned(load):
    assert "empty row above row 3" in load(text(rows=[[""] * 7, *ROWS])).summary()
    assert "empty row" not in load(CLEAN).summary()


def test_a_decimal_comma_that_comes_late(load):
    steps = load("obs_0;obs_1;action\n" + "1;2;0\n" * 300 + "1,250;3;1\n2;0,5;1\n").transitions()
    assert steps.obs[-2:].tolist() == [[1.25, 3], [2, 0.5]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le"])
def test_names_outside_ascii(load, encoding):
    loaded = load("Höhe;Aktion\n0,5;1\n1,5;0\n".encode(encoding), observations=["Höhe"], actions="Aktion")
    assert loaded.transitions().obs.tolist() == [[0.5], [1.5]] and "names: Höhe" in loaded.summary()


def test_cells_that_span_lines(load):
    assert_is_the_sample(load(with_notes({0: '"first,\nsecond"', 5: '"a\r\n\r\nb"'})), final=False)
    assert_is_the_sample(load(vectors(lambda cells: '"[' + "\n ".join(cells) + ']"')), final=False)


def test_a_column_named_t_cuts_episodes_only_if_it_counts_steps(load):
    def with_t(values):
        return text([*HEADER[1:], "T"], [[*row[1:], str(value)] for row, value in zip(ROWS, values, strict=True)])

    assert load(with_t([20.1, 20.4, 20.2, 20.9, 21, 20, 20.5, 20.6, 20.7, 20.8]), single_episode=True).n_episodes == 1
    assert_is_the_sample(load(with_t([0, 1, 2, 3, 0, 1, 0, 1, 2, 3])), final=False)


@pytest.mark.parametrize(
    ("labels", "contexts"),
    [
        (["1.1", "1.10", "2"], ["1.1", "1.10", "2"]),
        (["N", "F", "N"], ["N", "F", "N"]),
        (["007", "7", "8"], ["007", "7", "8"]),
        (["3", "1", "2.0"], [3, 1, 2]),
        (["0.5", "1.5", "2"], [0.5, 1.5, 2]),
        ([str(2**60 + index) for index in range(3)], [2**60, 2**60 + 1, 2**60 + 2]),
    ],
)
def test_labels_stay_apart(load, labels, contexts):
    rows = [[*row, labels[int(row[0])]] for row in ROWS]
    assert load(text([*HEADER, "context"], rows)).contexts.tolist() == contexts
    if len(set(labels)) == 3:
        assert_is_the_sample(load(text(rows=[[row[-1], *row[1:-1]] for row in rows])), final=False)
