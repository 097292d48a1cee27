import math

import pytest

from silva_train import UserError, read_table, stream_table, write_table

CLEAN = "id,name,logS\n007,ethanol,1.1\nNA,benzene,-1.64\n1e3,hexane,-3.84\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path):
    def read(text, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, **options)

    return read


SAVED_AS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "title": "Solubility\n\n" + CLEAN,
    "title with a comma": "Solubility, measured\n" + CLEAN,
    "title with commas over semicolons": "Solubility, in water, at 25 C\n" + SEMICOLONS,
    "padded titles": "Solubility;;\nExported;2026;\n;;\n" + SEMICOLONS,
    "title that names a column": "logS\n" + CLEAN,
    "comments": "# made by a script\n# units: log mol/L\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "header case": CLEAN.replace("id,name,logS", "ID,Name,LOGS"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "separator after rows only": CLEAN.replace("\n", ",\n").replace("logS,", "logS"),
    "quoted decimal commas": '"'
    + SEMICOLONS.strip().replace(";", '","').replace("\n", '"\n"')
    + '"',
    "typographic minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("expect", [(), ("logS",)])
@pytest.mark.parametrize("form", SAVED_AS)
def test_tables_as_people_save_them_read_like_the_clean_one(table, form, expect):
    read = table(SAVED_AS[form], expect=expect)
    assert [name.lower() for name in read.columns] == ["id", "name", "logs"]
    assert read.texts("id") == ["007", "NA", "1e3"]
    assert read.numbers("logS") == ([1.1, -1.64, -3.84], {})
    assert not read.errors


def test_lines_are_those_of_the_file(table):
    read = table('Title\n\na,b\n1,"two\nlines"\n\n3,4\n')
    assert read.lines == [4, 7]
    assert read.where(1).endswith("t.csv line 7")
    assert read.select([1]).lines == [7]


def test_a_row_with_too_many_cells_is_marked_and_loses_no_text(table):
    read = table("name,y\na,1\n1,2-diol,2\nc\nd,4\ne,5\n")
    assert read.rows[1:3] == [["1", "2-diol,2"], ["c", ""]]
    assert list(read.errors) == [1]
    assert read.select([0, 2]).errors == {}


def test_accents_are_the_same_however_they_were_encoded(table):
    assert table("Cafe\u0301,b\nZoe\u0308,1\n").texts("caf\u00e9") == ["Zo\u00eb"]


def test_one_column(table):
    assert table("smiles\nCCO\n\nCC\n").texts("smiles") == ["CCO", "CC"]
    assert table("v\n1,5\n2,5\n", expect=["v"]).numbers("v") == ([1.5, 2.5], {})
    assert table("My list, new\nsmiles\nCCO\n", expect=["SMILES"]).texts("smiles") == ["CCO"]


def test_an_unnamed_index_column_and_a_sparse_last_column(table):
    read = table(",a,note\n0,1,\n1,2,\n2,3,\n")
    assert read.columns == ["column_1", "a", "note"]
    assert len(read) == 3


def test_values_under_no_header_do_not_hide_the_header(table):
    read = table("a,b,\n1,2,x\n3,4,y\n5,6,z\n")
    assert read.columns == ["a", "b", "column_3"]
    assert len(read) == 3


def test_without_a_header(table):
    read = table("1,2\n2,3\n", header=False)
    assert (read.columns, read.texts("1")) == (["1", "2"], ["1", "2"])
    assert table("Edges\na,b\nb,c,2\nc,d,3\n", header=False).texts("3") == ["", "2", "3"]


def test_streaming_gives_the_same_rows(tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("Title\na;b\n" + "".join(f"{row};{row},5\n" for row in range(250)))
    chunks = list(stream_table(path, 100))
    assert [len(chunk) for chunk in chunks] == [100, 100, 50]
    assert [line for chunk in chunks for line in chunk.lines] == list(range(3, 253))
    assert chunks[2].numbers("b")[0][-1] == 249.5


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5", "2,000.5"], [1234, 0.5, 2000.5]),
        (["1.234", "2,5", "1.234,5"], [1234, 2.5, 1234.5]),
        (["1.234", "2"], [1.234, 2]),
        (["1 234,5", "1,5E-3"], [1234.5, 0.0015]),
        (["1,234,567", "+.5"], [1234567, 0.5]),
    ],
)
def test_decimal_marks_follow_the_column(table, cells, values):
    assert table("id\tv\n" + "".join(f"a\t{cell}\n" for cell in cells)).numbers("v") == (values, {})


@pytest.mark.parametrize(
    "rows", ["a;-1,234\nb;0.5", "a;1.234\nb;0,5", "0,5;1.234\n0,7;12", "0.5;1,234\n0.7;12"]
)
def test_thousands_are_never_a_guess(table, rows):
    assert list(table("u;v\n" + rows).numbers("v")[1]) == [0]


def test_a_repeated_header_is_no_row_of_data(table):
    assert table(CLEAN + CLEAN).errors == {3: "it repeats the header"}


def test_numbers_that_cannot_be_trusted_are_errors(table):
    cells = ["1,234", "high", "inf", "1e999", "1_0", "<5", "1 2", "", "NA", "7"]
    values, errors = table("id,v\n" + "".join(f'a,"{cell}"\n' for cell in cells)).numbers("v")
    assert list(errors) == list(range(7))
    assert "could be 1.234 or 1234" in errors[0]
    assert errors[1] == "v is 'high', not a number"
    assert [math.isnan(value) for value in values] == [True] * 9 + [False]


def test_a_missing_column_lists_the_candidates(table):
    with pytest.raises(UserError, match=r"no column 'logP' .*--target.*'logS'\? .*'id', 'name'"):
        table(CLEAN).column("logP", flag="--target")


def test_a_repeated_column_is_refused_only_when_it_is_used(table):
    read = table("a,b,a,B\n1,2,3,4\n")
    assert (read.texts("b"), read.texts("B")) == (["2"], ["4"])
    with pytest.raises(UserError, match="2 columns called 'a'"):
        read.texts("a")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b\né,1\n".encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3 opens a quote"),
        ('a,b\n1,2\n"3,4\n5,6', "line 3 opens a quote"),
        ('a,b\n1,2\n"3,4\n5,6\n"7,8\n9,10\n', "line 3 opens a quote"),
    ],
)
def test_unreadable_files_name_the_cause(table, content, message):
    with pytest.raises(UserError, match=message):
        table(content)


def test_missing_files_and_workbooks(tmp_path):
    with pytest.raises(UserError, match=r"cannot read .*absent\.csv"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(UserError, match="save the sheet as 'CSV UTF-8'"):
        read_table(tmp_path / "book.xlsx")


def test_written_formulas_stay_text_and_everything_else_is_unchanged(tmp_path, read_csv):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =x", "\t=x", "-cmd|' /C calc'!A0"]
    plain = ["-1.5", "+2", "-1,5", "-1e-05", "-", "C=C", "[O-]C(=O)C", "007", 'a,"b"\nc', "é"]
    write_table(tmp_path / "out.csv", [["v"], *([cell] for cell in formulas + plain)])
    written = [row["v"] for row in read_csv(tmp_path / "out.csv")]
    assert written == ["'" + cell for cell in formulas] + plain


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def rows():
        yield ["new"]
        raise RuntimeError("disk full")

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(RuntimeError):
        write_table(tmp_path / "out.csv", rows())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]
