// DOM helpers and controls shared by charts, tables and lookups.
function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Plotly and DataTables both interpret HTML tags in the text that they are given.
const escapeHtml = (text) => createElement("p", {}, text).innerHTML;

const createButton = (text, onclick) => createElement("button", { type: "button", onclick }, text);

// Appends a labelled menu of optionNames to toolbar and returns it. onSelect receives the selected index.
// A menu with one option is disabled, and serves as a caption.
function addMenu(toolbar, label, optionNames, onSelect) {
  const select = createElement("select", { disabled: optionNames.length < 2 }, ...optionNames.map((name) => new Option(name)));
  select.onchange = () => onSelect(select.selectedIndex);
  toolbar.append(createElement("label", {}, `${label} `, select));
  return select;
}

// Appends a toolbar with right-aligned buttons to container, and returns it.
function addToolbar(container, ...buttons) {
  const toolbar = createElement("div", { className: "tools" }, createElement("span", { className: "buttons" }, ...buttons));
  container.append(toolbar);
  return toolbar;
}

// Returns the heading of the chart or table in container, followed by its selected menu options.
function getBlockTitle(container) {
  const selectedOptions = [...container.querySelectorAll(".tools select")].map((select) => select.selectedOptions[0].text);
  return [container.querySelector("h3, h4").textContent, ...selectedOptions].join(": ");
}

const toFileName = (title) => title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "").slice(0, 100).toLowerCase();
