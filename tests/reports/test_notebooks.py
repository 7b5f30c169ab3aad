import ast
import base64
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

from nodewise import NodewiseError, Result, Table
from nodewise.domain.chart import Chart
from support.pages import Page

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
ROWS = [{"user_name": "<b>ua</b>", "wasted_cost": 1234.5}, {"user_name": "ub", "wasted_cost": None}]
TABLE = Table.of("Waste", ROWS)
RESULT = Result(
    "Title",
    summary=["It <i>rose</i>."],
    tables={"waste": TABLE, "backing": Table.of("Backing", ROWS, detail=True)},
    charts=[Chart("Waste by user", "bar", "waste", "wasted_cost", "user_name")],
    currency="EUR",
    simulated=True,
)


def charts_in(page):
    sources = [given["src"] for tag, given in page.elements if tag == "img"]
    return [base64.b64decode(source.split(",")[1]).decode() for source in sources]


def test_a_result_displays_its_words_tables_and_charts():
    page = Page(RESULT._repr_html_())
    assert "This data is simulated" in page.text
    assert "It <i>rose</i>." in page.text
    assert page.tables == {
        "Waste": [["User", "Wasted cost"], ["<b>ua</b>", "€1,234"], ["ub", "unknown"]]
    }
    (svg,) = charts_in(page)
    assert ">&lt;b&gt;ua&lt;/b&gt;</text>" in svg


def test_only_keeps_the_named_tables_and_their_charts():
    page = Page(RESULT.only("backing")._repr_html_())
    assert (list(page.tables), charts_in(page)) == (["Backing"], [])
    assert RESULT.only("waste").charts == RESULT.charts
    with pytest.raises(NodewiseError, match="Did you mean 'waste'"):
        RESULT.only("wast")


def test_a_table_displays_and_converts_under_its_own_column_names():
    assert Page(TABLE._repr_html_()).tables["Waste"][:2] == [
        ["user_name", "wasted_cost"],
        ["<b>ua</b>", "1234.5"],
    ]
    assert TABLE.to_arrow().to_pylist() == ROWS
    assert TABLE.to_polars().to_dicts() == ROWS
    frame = TABLE.to_pandas()
    assert frame["wasted_cost"][0] == 1234.5
    assert frame["wasted_cost"].isna().tolist() == [False, True]


@pytest.mark.parametrize("library", ["arrow", "pandas", "polars"])
def test_converting_a_part_of_a_list_warns(library):
    with pytest.warns(UserWarning, match="first 2 of 27,606 rows"):
        getattr(replace(TABLE, total_rows=27_606), f"to_{library}")()
    with warnings.catch_warnings(action="error", category=UserWarning):
        getattr(replace(TABLE, total_rows=2), f"to_{library}")()


def test_a_result_and_a_table_print_briefly():
    assert str(RESULT) == "Title (simulated data)\nIt <i>rose</i>.\nTables: waste, backing."
    assert str(TABLE) == "<Table 'Waste': 2 rows of ['user_name', 'wasted_cost']>"


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_missing_library_is_named_with_its_install_line(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(NodewiseError, match=f"pip install {library}$"):
        getattr(TABLE, f"to_{library}")()


def test_the_five_notebooks_hold_no_output_and_use_only_the_public_api():
    assert len(NOTEBOOKS) == 5
    for path in NOTEBOOKS:
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        assert not any(cell.outputs or cell.execution_count for cell in cells)
        nodes = list(ast.walk(ast.parse("\n".join(cell.source for cell in cells))))
        imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
        assert imports == ["import nodewise"]
        assert not any(n.attr.startswith("_") for n in nodes if isinstance(n, ast.Attribute))


@pytest.fixture(scope="module")
def kernel(simulated, tmp_path_factory):
    """One real kernel for all the notebooks, since starting it takes most of the time."""
    home = tmp_path_factory.mktemp("jupyter")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NODEWISE_WORKSPACE", str(simulated.path))
        for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
            patch.setenv(name, str(home))
        manager = KernelManager(kernel_name="python3")
        manager.start_kernel()
    yield manager
    manager.shutdown_kernel(now=True)


@pytest.mark.integration
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_displays_charts(path, kernel):
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, km=kernel, timeout=300, startup_timeout=300)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    # An error in a display method is an output, and does not stop the notebook.
    assert {output.output_type for output in outputs} == {"execute_result"}
    pages = [Page(output.data.get("text/html", "")) for output in outputs]
    drawn = [svg for page in pages for svg in charts_in(page) if "role-mark" in svg]
    assert len(drawn) >= 2
    assert any("This data is simulated" in page.text for page in pages)
