import pytest
from rdkit import Chem

from silva_presets_molecular.train.files import stream_molecules
from silva_train import UserError


@pytest.fixture
def read(tmp_path):
    def read(name, text, size=None, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        found = list(stream_molecules(tmp_path / name, size, **{"smiles": None} | options))
        return found if size else found[0]

    return read


def record(smiles, title, **fields):
    block = title + Chem.MolToMolBlock(Chem.MolFromSmiles(smiles))
    return block + "".join(f">  <{k}>  (1)\n{v}\n\n" for k, v in fields.items()) + "$$$$\n"


SDF = record("CCO", "ethanol", y=1.5) + record("[Na+].[Cl-]", "", Y=2, note="007\nNA")


@pytest.mark.parametrize(
    "text",
    [
        "smiles name y\nCCO ethanol 1.5\nC#N NA 2\n",
        "\ufeffSMILES\tName\tY\r\nCCO\tethanol\t1.5\t\r\n\r\nC#N\tNA\t2",
        "My molecules\n\nsmiles;name;y\nCCO;ethanol;1,5\n;;\nC#N;NA;2\n",
        '# a comment\n#SMILES,name,y\nCCO,"ethanol",1.5\n# another\nC#N,NA,2\n',
        "name  smiles  y\n ethanol  CCO  1.5\nNA C#N 2\n",
    ],
)
def test_smiles_files_read_alike_however_they_were_typed(read, text):
    table, column = read("a.SMI", text, needed=["y"])
    assert (table.texts(column), table.texts("name")) == (["CCO", "C#N"], ["ethanol", "NA"])
    assert table.numbers("y") == ([1.5, 2], {})
    assert not table.errors


def test_a_smiles_file_needs_no_header_and_keeps_bad_lines(read):
    table, column = read("a.smi", "oops\nCCO ethyl alcohol\n\nC\n*C |$R1;$| radical\n")
    assert table.rows == [
        ["oops", ""],
        ["CCO", "ethyl alcohol"],
        ["C", ""],
        ["*C |$R1;$|", "radical"],
    ]
    assert (column, table.lines, table.errors) == ("smiles", [1, 2, 4, 5], {})


def test_words_that_may_be_shifted_matter_only_if_they_are_read(read):
    text = "smiles name y\nCCO compound 12 1.5\nCC 2\nC methane 3\n"
    assert list(read("a.smi", text, needed=["y"])[0].errors) == [0, 1]
    assert not read("a.smi", text)[0].errors


@pytest.mark.parametrize(
    "text",
    [
        SDF,
        "\ufeff" + SDF.replace("\n", "\r\n"),
        SDF.removesuffix("\n\n$$$$\n"),
        "\n\n" + SDF.replace("$$$$\n", "$$$$ \n\n\n"),
        SDF.replace("$$$$\n\n", "$$$$\n"),
        SDF.replace("\n\n>", "\n>"),
    ],
)
def test_sd_files_read_alike_and_in_chunks(read, text):
    (first, column), (second, _) = read("a.sdf", text, size=1)
    assert first.columns == second.columns == ["title", column, "y", "note"]
    assert first.rows == [["ethanol", "CCO", "1.5", ""]]
    assert second.rows == [["", "[Cl-].[Na+]", "2", "007\nNA"]]


def test_sd_files_keep_stereochemistry(read):
    smiles = [Chem.CanonSmiles(each) for each in ("N[C@@H](C)C(=O)O", "C/C=C\\C", "C/C=C/C")]
    v3000 = Chem.MolToV3KMolBlock(Chem.AddHs(Chem.MolFromSmiles(smiles[0])))
    table, column = read("a.sdf", "".join(record(each, "") for each in smiles) + v3000)
    assert table.texts(column) == [*smiles, smiles[0]]


def test_bad_sd_records_keep_their_place_title_and_fields(read):
    good = record("CCO", "good", y=1)
    bad = [
        record("CC(C)(C)C", "valence", y=2).replace(" C ", " O "),
        record("CC", "garbled", y=3).replace("0.0000", "x"),
        record("CC", "cut", y=4).replace("M  END\n", ""),
        record("CC", "joined", y=5).removesuffix("$$$$\n") + record("C", "next", y=6),
        record("", "empty", y=7),
    ]
    table, _ = read("a.sdf", "".join([good, *bad, good]))
    assert table.texts("title") == ["good", "valence", "garbled", "cut", "joined", "empty", "good"]
    assert table.texts("y") == ["1", "2", "3", "4", "5\n6", "7", "1"]
    assert list(table.errors) == [1, 2, 3, 4, 5]
    assert table.lines[1] == good.count("\n") + 1


def test_an_sd_field_of_smiles_is_kept_and_used_only_when_named(read):
    text = record("CCO", "", SMILES="CCN")
    for named, expected in ((None, "CCO"), ("smiles", "CCN")):
        table, column = read("a.sdf", text, smiles=named)
        assert (table.texts(column), table.texts("SMILES")) == ([expected], ["CCN"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "molecule,y\nC,1\n", "no column 'smiles'.*--smiles.*'molecule'"),
        ("a.sdf", "smiles,y\nC,1\n", "no mol block"),
        ("a.smi", "smiles y\n\n", "no molecules"),
        ("a.smi", "C m\xe9thane".encode("latin-1"), "not UTF-8"),
        ("a.sdf.gz", b"\x1f\x8b", "unpack"),
    ],
)
def test_unreadable_files_name_the_cause(read, name, text, message):
    with pytest.raises(UserError, match=message):
        read(name, text)
