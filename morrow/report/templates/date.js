// The date lookup: an account's positions at one close, and its trades on that bar.

// Returns a table row for each position of account at the close of barIndex, in descending order of value.
function buildPositionRows(dates, closes, account, barIndex) {
  const { trades, equity } = account;
  const lastTradeIndices = new Map();
  for (let i = 0; i < trades.bar_index.length && trades.bar_index[i] <= barIndex; i++) lastTradeIndices.set(trades.asset_index[i], i);
  const positions = [...lastTradeIndices].filter(([, i]) => trades.held[i] && equity[barIndex] > 0).map(([assetIndex, i]) => {
    let lastCloseIndex = barIndex;
    while (lastCloseIndex >= 0 && Number.isNaN(closes[assetIndex * dates.length + lastCloseIndex])) lastCloseIndex--;
    // The run has no close while an asset is suspended or outside the universe, so its last trade may be more recent.
    const [price, priceIndex] = lastCloseIndex < trades.bar_index[i] ? [trades.price[i], trades.bar_index[i]] : [closes[assetIndex * dates.length + lastCloseIndex], lastCloseIndex];
    return { assetIndex, shares: trades.held[i], price, value: trades.held[i] * price, stalePriceDate: lastCloseIndex === barIndex ? "" : dates[priceIndex] };
  });
  return positions.sort((a, b) => b.value - a.value).map(({ assetIndex, shares, price, value, stalePriceDate }) => {
    const [priceValue, priceText] = formatDecimalCell(price);
    const priceCell = [priceValue, stalePriceDate ? `${priceText} on ${stalePriceDate}` : priceText];
    return { cells: [formatTextCell(lookupData.symbols[assetIndex]), formatWeightCell(value / equity[barIndex]), formatMoneyCell(value), formatDecimalCell(shares), priceCell] };
  });
}

// Returns a sentence with an account's equity, return and cash at the close of barIndex.
function formatAccountStatus(dates, { equity, cash }, barIndex) {
  const returnText = equity[barIndex - 1] > 0 ? ` (${formatReturnCell(equity[barIndex] / equity[barIndex - 1] - 1)[1]})` : "";
  return `At the close of ${dates[barIndex]} the account was worth ${formatMoneyCell(equity[barIndex])[1]}${returnText}, with ${formatMoneyCell(cash[barIndex])[1]} in cash.`;
}

// Creates the date lookup in container, and returns the function that renders its initial date.
function initDateBlock(container) {
  const findElement = (selector) => container.querySelector(selector);
  const [input, stockColumn] = [findElement("input"), { heading: "Stock", kind: "stock" }];
  const positionTable = new TableWidget(findElement(".held"), [stockColumn, ...createNumberColumns("Weight", "Value", "Shares", "Price")]);
  const tradeTable = new TableWidget(findElement(".traded"), [stockColumn, ...TRADE_COLUMNS]);
  const accountMenu = addMenu(findElement(".lookup"), "Account", lookupData.accounts.map(({ name }) => name), () => showBar(input.value));
  const toInputValue = (date) => (lookupData.is_intraday ? (date.length > 10 ? date.replace(" ", "T") : `${date}T00:00`) : date.slice(0, 10));
  let latestRequestId = 0;

  // Shows the last bar at or before inputValue, shifted by barOffset bars. An empty inputValue means the final bar.
  async function showBar(inputValue, barOffset = 0) {
    const requestId = ++latestRequestId;
    const [dates, closes, account] = await unpackArrays([lookupData.dates, lookupData.closes, lookupData.accounts[accountMenu.selectedIndex]]);
    if (requestId !== latestRequestId) return;
    const requestedMs = parseTimestamp(inputValue || toInputValue(dates.at(-1)));
    const toEpochMs = (date) => parseTimestamp(toInputValue(date));
    const barIndex = Math.min(Math.max(dates.findLastIndex((date) => toEpochMs(date) <= requestedMs) + barOffset, 0), dates.length - 1);
    // Setting the input's value, min or max discards the digits being typed, so a typed value is left alone.
    if (barOffset || !inputValue) input.value = toInputValue(dates[barIndex]);
    const missingBarNotice = barOffset || toEpochMs(dates[barIndex]) === requestedMs ? "" : `The test, from ${dates[0]} to ${dates.at(-1)}, has no bar then. `;
    findElement(".status").textContent = missingBarNotice + formatAccountStatus(dates, account, barIndex) + TRUNCATION_NOTICE;
    findElement(".held h4").textContent = `Held on ${dates[barIndex]}`;
    findElement(".traded h4").textContent = `Traded on ${dates[barIndex]}`;
    positionTable.setRows(buildPositionRows(dates, closes, account, barIndex));
    const formatCells = (i) => [formatTextCell(lookupData.symbols[account.trades.asset_index[i]]), ...formatTradeCells(account, i)];
    tradeTable.setRows(findIndices(account.trades.bar_index, barIndex).map((i) => ({ cells: formatCells(i) })));
  }

  // The maximum only limits the year to four digits. The test's own range would lock any field that is constant in it.
  if (lookupData.is_intraday) Object.assign(input, { type: "datetime-local", max: `${input.max}T23:59:59` });
  input.onchange = () => input.value && showBar(input.value);
  for (const stepButton of container.querySelectorAll("[data-step]")) stepButton.onclick = () => showBar(input.value, Number(stepButton.dataset.step));
  lookupHandlers.date = (date) => {
    container.scrollIntoView({ block: "nearest" });
    return showBar((input.value = toInputValue(date)));
  };
  return () => showBar(input.value);
}
