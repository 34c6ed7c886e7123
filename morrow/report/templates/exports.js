// Formats tables as CSV or LaTeX, and downloads the result.
const FORMULA_PREFIX_PATTERN = /^[=+\-@\t\r\n']/;
const NUMERIC_TEXT_PATTERN = /^[+-]?\d[\d.,]*(%| to -?[\d.]+)?$/;
const LATEX_COMMANDS = { "\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater", "|": "textbar" };

// Returns columns and rows as CSV, with unrounded numbers and percentages as fractions.
// Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
function formatCsv(columns, rows) {
  const formatField = (value) => {
    if (typeof value !== "string") return value ?? "";
    const prefix = FORMULA_PREFIX_PATTERN.test(value) && !NUMERIC_TEXT_PATTERN.test(value) ? "'" : "";
    return `"${prefix}${value.replaceAll('"', '""')}"`;
  };
  const lines = [columns.map((column) => column.heading), ...rows.map((cells) => cells.map(([value]) => value))];
  return lines.map((line) => `${line.map(formatField).join(",")}\n`).join("");
}

// Returns the displayed text of columns and rows as a booktabs table, with title as its caption.
function formatLatex(columns, rows, title) {
  const escapeLatex = (text) =>
    text
      .replace(/[\\~^<>|&%$#_{}[\]*]/g, (character) => (character in LATEX_COMMANDS ? `\\${LATEX_COMMANDS[character]}{}` : "[]*".includes(character) ? `{${character}}` : `\\${character}`))
      .replaceAll("–", "--")
      .replace(/\s+/g, " ");
  const formatRow = (texts) => `${texts.map(escapeLatex).join(" & ")} \\\\`;
  return [
    "% Needs \\usepackage{booktabs}.",
    "\\begin{table}",
    "\\centering",
    `\\caption{${escapeLatex(title)}}`,
    `\\begin{tabular}{${columns.map(({ kind }) => (kind === "number" ? "r" : "l")).join("")}}`,
    "\\toprule",
    formatRow(columns.map((column) => column.heading)),
    "\\midrule",
    ...rows.map((cells) => formatRow(cells.map(([, text]) => text))),
    "\\bottomrule",
    "\\end{tabular}",
    "\\end{table}\n",
  ].join("\n");
}

// Starts a browser download of text as fileName.
function downloadText(fileName, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
