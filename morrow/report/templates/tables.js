// Sortable, filterable and paginated tables, built on DataTables. A row is { role, cells }, and a cell is [value, text].
const ROWS_PER_PAGE = 10;
const MAX_UNPAGINATED_ROWS = 14;
const MAX_PRINTED_ROWS = 40;
const LOOKUP_KINDS = ["stock", "date"].filter((kind) => document.querySelector(`.block[data-kind="${kind}"]`));
const tableWidgets = [];

// Returns the HTML of text in a column of the given kind. Stocks and dates link to their lookups, if the page has them.
function renderCellHtml(kind, text) {
  if (!text) return "";
  if (kind === "link") return createElement("a", { href: text.split("/").map(encodeURIComponent).join("/") }, "open").outerHTML;
  if (!LOOKUP_KINDS.includes(kind)) return escapeHtml(text);
  const link = createElement("a", { href: kind === "stock" ? "#stocks" : "#holdings" }, text);
  link.dataset.lookupKind = kind;
  return link.outerHTML;
}

// Returns a cell's sort key. Text in a number column, such as an interval, sorts by its leading number.
function getSortKey(kind, [value, text]) {
  if (kind !== "number") return text;
  if (typeof value !== "string") return value ?? -Infinity;
  return Number.isNaN(parseFloat(value)) ? { no: 0, yes: 1 }[value] ?? Infinity : parseFloat(value);
}

// Returns the DataTables options for the column at columnIndex.
function buildColumnOptions({ heading, kind }, columnIndex) {
  const isNumber = kind === "number";
  return {
    title: escapeHtml(heading),
    data: (row) => row.cells[columnIndex],
    render: (cell, renderType) => (renderType === "display" ? renderCellHtml(kind, cell[1]) : renderType === "filter" ? cell[1] : getSortKey(kind, cell)),
    className: kind,
    type: isNumber ? "num" : "string",
    orderable: kind !== "link",
    orderSequence: isNumber ? ["desc", "asc", ""] : ["asc", "desc", ""],
  };
}

// A DataTable with its toolbar, appended to a container element.
class TableWidget {
  constructor(container, columns) {
    Object.assign(this, { container, columns });
    this.filterInput = createElement("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the rows" });
    this.filterInput.oninput = () => this.dataTable.search(this.filterInput.value).draw();
    this.toolbar = addToolbar(container, this.filterInput, createButton("CSV", () => this.exportRows("csv", formatCsv)), createButton("LaTeX", () => this.exportRows("tex", formatLatex)));
    this.dataTable = new DataTable(container.appendChild(createElement("table")), {
      columns: columns.map(buildColumnOptions),
      order: [],
      autoWidth: false,
      layout: { topStart: null, topEnd: null, bottomStart: "info", bottomEnd: { paging: { buttons: 5, firstLast: false } } },
      language: { info: "Rows _START_ to _END_ of _TOTAL_", infoEmpty: "", infoFiltered: "", emptyTable: "Nothing", zeroRecords: "Nothing" },
      createdRow: (rowElement, row) => row.role && rowElement.classList.add(row.role),
    });
    tableWidgets.push(this);
  }

  // Replaces the table's contents with rows, and clears the filter.
  setRows(rows) {
    const isPaginated = rows.length > MAX_UNPAGINATED_ROWS;
    this.filterInput.hidden = !isPaginated;
    this.filterInput.value = "";
    this.container.classList.toggle("paged", isPaginated);
    this.dataTable.clear().search("").rows.add(rows).page.len(isPaginated ? ROWS_PER_PAGE : MAX_UNPAGINATED_ROWS).draw();
  }

  // Shows more rows while isPrinting, because a printed table has no pagination controls.
  // A longer table keeps both ends, so that a ranking shows its lowest rows as well as its highest.
  setPrintMode(isPrinting) {
    if (!this.container.matches(".paged")) return;
    const { dataTable } = this;
    dataTable.search.fixed("print", null).page.len(isPrinting ? MAX_PRINTED_ROWS : ROWS_PER_PAGE).draw();
    this.rowAfterGap?.classList.remove("after-gap");
    const rowIndices = dataTable.rows({ order: "current", search: "applied" }).indexes().toArray();
    const [rowCount, endLength] = [rowIndices.length, MAX_PRINTED_ROWS / 2];
    if (!isPrinting || rowCount <= MAX_PRINTED_ROWS) return;
    const printedIndices = new Set([...rowIndices.slice(0, endLength), ...rowIndices.slice(-endLength)]);
    dataTable.search.fixed("print", (_text, _row, rowIndex) => printedIndices.has(rowIndex)).draw();
    (this.rowAfterGap = dataTable.row(rowIndices.at(-endLength)).node()).classList.add("after-gap");
    this.container.querySelector(".dt-info").textContent = `The first ${endLength} and the last ${endLength} of ${rowCount.toLocaleString("en-US")} rows`;
  }

  // Downloads every row that passes the filter, in the displayed order, as the text that formatTable returns.
  exportRows(extension, formatTable) {
    const isExported = (_, columnIndex) => this.columns[columnIndex].kind !== "link";
    const rows = this.dataTable.rows({ order: "current", search: "applied" }).data().toArray();
    const title = getBlockTitle(this.container);
    downloadText(`${toFileName(title)}.${extension}`, formatTable(this.columns.filter(isExported), rows.map((row) => row.cells.filter(isExported)), title));
  }
}

// Creates a table block in container. A collapsed table is built when it is first expanded or printed.
function initTableBlock(container, { columns, names, views }) {
  function buildTable() {
    if (container.querySelector("table")) return;
    const table = new TableWidget(container, columns);
    if (container.dataset.menu) addMenu(table.toolbar, container.dataset.menu, names, (viewIndex) => table.setRows(views[viewIndex]));
    table.setRows(views[0]);
  }
  if (!container.matches("details")) return buildTable();
  container.addEventListener("toggle", buildTable);
  addEventListener("beforeprint", buildTable);
}
