"""The files that only the command line reads, and `put` and `get`."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse

from gradwire.cli.files.table import Table
from gradwire.wire.forms import as_array
from gradwire_ops.errors import RefusalError

NUMBERS = [[1.5, -2], [1234.25, 4e-3]]
CLEAN = "t,y\n1.5,-2\n1234.25,4e-3\n"


def outputs(ran):
    assert ran.status == 0, ran.err
    return {name: output["data"] for name, output in json.loads(ran.out)["outputs"].items()}


def numbers(text):
    return as_array(Table(text.encode()).tensor()).tolist()


@pytest.mark.parametrize(
    "file",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "Größe;\n;\nt;y\n1,5;-2\n;\n1234,25;4e-3\n;\n".encode("cp1252"),
        "sep=;\nt;y\n1,5;\u22122\n1.234,25;0,004".encode(),
        b't,y\n"1,5",-2\n"1 234,25","4,0E-03"\n',
        b't,y\n1.5,-2\n"1,234.25",.004\n',
        b'Run 3, second try, by day\n\n"t", "y"\n 1.5, -2\n 1234.25, +4e-3\n',
        b"Trial, March\n\nt,y\n1.5,-2\n1234.25,4e-3\n",
        b",Results,,\n,t,y,\n,1.5,-2,\n,1234.25,4e-3,\n",
        b"# made by hand\n# t y\n1.500000e+00   -2\n1234.25 4D-3\n",
        b",t,y\n0,1.5,-2\n1,1234.25,4e-3\n",
    ],
)
def test_a_table_as_people_save_it(file):
    table = Table(file)
    assert as_array(table.tensor()).tolist() == NUMBERS
    columns = {name: as_array(member.read()).tolist() for name, member in table.members().items()}
    assert columns == {"t": [1.5, 1234.25], "y": [-2, 4e-3]}


@pytest.mark.parametrize(
    "text", ["1,2.5", "1\n2.5\n", "x\n1\n2.5", "My data\nx\n1\n\n2.5", "1;2,5", "sep=;\nx\n1\n2,5"]
)
def test_one_row_or_column_is_a_vector(text):
    assert numbers(text) == [1, 2.5]


@pytest.mark.parametrize(
    "text",
    [
        'x,tags\n1.234,"1,2"\n2.500,"3,4"\n',
        "x;y\n1,234;0,5\n2,500;1\n",
        "x\ty\n1,234\t0,5\n2,500\t1\n",
        "#,x\n1,1.234\n2,2.5\n",
        "tag,x\nfoo,1.234\n# 1,2\n#bar,2.5\n",
        '# x y\n1.234 1\n# a "b\n2.5 2\n',
        'x,note\n1.234,"two\nlines"\n2.5,\n',
    ],
)
def test_other_columns_and_comments_leave_a_column_alone(text):
    assert as_array(Table(text.encode()).members()["x"].read()).tolist() == [1.234, 2.5]


@pytest.mark.slow
def test_matrix_market_numbers_are_read_whole(gradwire):
    def total(field, entry):
        Path("a.mtx").write_text(f"%%MatrixMarket matrix array {field} general\n%\n1 1\n{entry}\n")
        return gradwire("run sum a.mtx --json")

    assert outputs(total("real", "1.5D+02")) == {"out": [150]}
    assert "line 4, '2,5', is no entry" in total("real", "2,5").err


def test_whole_numbers_between_commas_are_no_decimals():
    assert numbers("1,5\n2,5\n") == numbers("a,b\n1,5\n2,5\n") == [[1, 5], [2, 5]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n\n3,oops\n", r"line 4, column 2 \('b'\): 'oops' is not a number"),
        ("1,oops\n3,4\n", "line 1, column 2: 'oops'"),
        ("a,b\nx,y\n3,4\n", "line 2, column 1"),
        ("x\nabc\n2\n", "line 2, column 1"),
        ("NA\n2\n", "line 1, column 1"),
        ("a,b\n1,2\n#N/A,4\n", "line 3, column 1"),
        ("a,b\n1,\n3,4\n", "line 2, column 2 .*empty"),
        ("a,b\n1,2\n1_0,4\n", "line 3, column 1"),
        ("a,b\n1,2\n5%,4\n", "line 3, column 1"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ("1\n2,3\n4,5\n", "line 1 has 1 cell,"),
        ("a\tb\n1,234\t5\n", "decimals or thousands"),
        ("a;b\n1,5;2\n2.5;3\n", "line 3, column 1 .*decimal mark"),
        ("x\n1,5\n2,5\n", "one number with a decimal comma, or two"),
        ('a b\n"1" 5 6\n"2" 7 8\n', "one cell fewer"),
        ("who,t\nann,1\nbob,2\nTotal,3\n", "line 4, 'Total', seems to sum up"),
        ("month;x\n01.2024;1,234\n", "line 2, column 2 .*decimals or thousands"),
        ("x\ttags\n1.234\t1,2\n", "line 2, column 1 .*decimals or thousands"),
        ('x,y,note\n1,2,"big\n5,6,ok\n', "line 2 opens a quote"),
        ("body mass\n<0.1\n1\n2\n", "line 2, column 1"),
        ("x,y\n\n<1,<2\n1,2\n", "line 3, column 1"),
        ("NA,\n1,2\n3,4\n", "line 1, column 1"),
        ("x\n1 234\n5 678\n", "one cell fewer"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_place(text, words):
    with pytest.raises(RefusalError, match=words):
        numbers(text)


def test_a_header_names_the_inputs(gradwire, where):
    Path("DATA.CSV.GZ").write_bytes(gzip.compress(b"name,class,w.1\nann,1,0.5\nbob,0,n/a\n"))
    ran = gradwire("eval p[class_] DATA.CSV.GZ p=[3,4] --json", *where)
    assert outputs(ran) == {"out": [4, 3]}
    assert "does not use 'name', 'w.1'" in ran.err
    refused = gradwire("eval sum(w_1) DATA.CSV.GZ", *where)
    assert refused.status == 2
    assert "line 3, column 3" in refused.err


@pytest.mark.slow
def test_matrix_market_and_matlab(gradwire):
    symmetric = scipy.sparse.coo_array([[1.0, 2.0], [2.0, 0.0]])
    scipy.io.mmwrite("a.mtx", symmetric, symmetry="symmetric")
    variables = {
        "v": [[1j], [1]],
        "keep": np.array([[True], [False]]),
        "s": symmetric,
        "note": "text",
    }
    scipy.io.savemat("m.MAT", variables, appendmat=False, do_compression=True)
    ran = gradwire("eval where(keep,imag(a@v)+real(s@v),7) a=a.mtx m.MAT --json")
    assert outputs(ran) == {"out": [3, 7]}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "a.mtx",
            b"%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1\n",
            "not a valid Matrix Market",
        ),
        ("a.mat", b"MATLAB 5.0 MAT-file".ljust(200, b"\1"), "not a valid MATLAB"),
        ("a.mat", b"MATLAB 7.3 MAT-file".ljust(200, b"\1"), "save -v7"),
        ("a.pt", b"\x80\x02\x8a\x0a", "safetensors"),
        ("a.npy.gz", gzip.compress(b"abc" * 99, mtime=0)[:-9], "gzipped file is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_a_file_that_cannot_be_read_is_named(gradwire, name, content, words):
    Path(name).write_bytes(content)
    ran = gradwire(f"run sum x={name}")
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert name in ran.err
    assert words in ran.err


def test_an_unnamed_file_beside_named_ones_is_the_first_input(gradwire):
    np.savez("more.npz", y=[2, 2, 2])
    for subject in "run multiply", "eval x*y", "eval y*image":
        assert outputs(gradwire(f"{subject} x.npy more.npz --json")) == {"out": [2, 10, 6]}


def test_a_program_file_as_people_save_it(gradwire):
    Path("fit.GW").write_text("# café\r\nsum(x)\r\n", "utf-16")
    assert outputs(gradwire("eval fit.GW x.npy --json")) == {"out": [9]}
    Path("fit.GW").write_text("sum(x)\n# café\n", "latin-1")
    assert "fit.GW: line 2 is not UTF-8" in gradwire("eval fit.GW x.npy").err


def test_put_and_get(gradwire, server):
    def ran(line):
        return gradwire(line, "--url", server.url)

    Path("table.csv").write_text("label,i\nann,2\nbob,0\n")
    assert "--skip" in ran("put cli table.csv").err
    assert "cli.fc.w" in ran("put cli table.csv fc.w=x.npy --skip label --dtype int32 --ttl 60").out
    assert outputs(ran("eval fc_w[i] --bundle cli --json")) == {"out": [3, 1]}
    assert ran("get cli -o back.safetensors").status == 0
    back = safetensors.numpy.load_file("back.safetensors")
    assert {name: x.tolist() for name, x in back.items()} == {"fc.w": [1, 5, 3], "i": [2, 0]}
    version = ran("put cli-one y.npy --ttl 60").out.split()[-1]
    assert ran(f"eval w w=ref:cli-one@{version} --store out:cli-one").status == 0
    assert "[conflict]" in ran(f"eval w w=ref:cli-one@{version}").err
    assert ran("get cli-one -o back.npy").status == 0
    assert np.load("back.npy").tolist() == [2, 4, 3]
    with server.client() as web:
        assert web.delete("/v1/bundles/cli").is_success
        assert web.delete("/v1/tensors/cli-one").is_success
