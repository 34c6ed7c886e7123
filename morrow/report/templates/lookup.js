// Shared by the stock and date lookups: their handlers and the formatters of their table cells.
// Each lookup registers a handler under its kind, "stock" or "date", for links and chart clicks to call.
const lookupHandlers = {};
const lookupData = payload.lookup;
const TRUNCATION_NOTICE = lookupData.is_complete ? "" : " To keep this page quick, the menus leave out some predictors or accounts; the CSV files have them all.";

// Returns a function that converts a number to a [value, text] cell, given Intl.NumberFormat options.
function createCellFormatter(options) {
  const { format } = new Intl.NumberFormat("en-US", { signDisplay: "negative", ...options });
  return (value) => (Number.isFinite(value) ? [Number(value.toPrecision(7)), format(value)] : [null, "–"]);
}

const getDecimalOptions = (digitCount) => ({ minimumFractionDigits: digitCount, maximumFractionDigits: digitCount });
const formatMoneyCell = createCellFormatter(getDecimalOptions(0));
const formatTwoDecimalCell = createCellFormatter(getDecimalOptions(2));
const formatWeightCell = createCellFormatter({ style: "percent", ...getDecimalOptions(1) });
const formatReturnCell = createCellFormatter({ style: "percent", signDisplay: "exceptZero", ...getDecimalOptions(2) });
const formatThreeDigitCell = createCellFormatter({ maximumSignificantDigits: 3 });
const formatDecimalCell = (value) => (Math.abs(value) < 1 ? formatThreeDigitCell : formatTwoDecimalCell)(value);
const formatTextCell = (text) => [text, text];
const createNumberColumns = (...headings) => headings.map((heading) => ({ heading, kind: "number" }));

const TRADE_COLUMNS = [{ heading: "Trade", kind: "text" }, ...createNumberColumns("Shares", "Price", "Value", "Commission")];

// Returns the TRADE_COLUMNS cells of an account's trade at tradeIndex.
function formatTradeCells({ trades, kinds }, tradeIndex) {
  const [shares, price, kind] = [trades.shares[tradeIndex], trades.price[tradeIndex], kinds[trades.kind[tradeIndex]]];
  const side = kind !== "fill" ? kind : shares > 0 ? "buy" : "sell";
  return [formatTextCell(side), formatDecimalCell(shares), formatDecimalCell(price), formatMoneyCell(shares * price), formatTwoDecimalCell(trades.commission[tradeIndex])];
}

// Returns every index at which values holds target.
function findIndices(values, target) {
  const indices = [];
  for (let index = values.indexOf(target); index >= 0; index = values.indexOf(target, index + 1)) indices.push(index);
  return indices;
}
