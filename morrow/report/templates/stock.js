// The stock lookup: one stock's forecasts against its closes, each predictor's errors, and its trades.

// Returns a figure of one stock's actual closes with the forecasts of predictor, above the corresponding returns.
function buildStockFigure(dates, predictor, actual, forecasts, halfWidths) {
  let lastClose = NaN;
  const previousCloses = actual.map((close) => [lastClose, (lastClose = Number.isNaN(close) ? lastClose : close)][0]);
  // side is 0 for the point forecast, and -1 or 1 for the bounds of its 95% interval.
  const computePrices = (side) => previousCloses.map((close, barIndex) => close * Math.exp(forecasts[barIndex] + (side && side * halfWidths[barIndex])));
  const buildLineTrace = (name, y, color, width, properties) => ({ mode: "lines", name, legendgroup: name, x: dates, y, line: { color, width }, ...properties });
  const [name, intervalColour] = [escapeHtml(predictor.name), `${predictor.colour}55`];
  const lowerPanel = { yaxis: "y2", showlegend: false };
  const data = [
    buildLineTrace("95% interval", computePrices(-1), intervalColour, 0.7, { showlegend: false }),
    buildLineTrace("95% interval", computePrices(1), intervalColour, 0.7),
    buildLineTrace(name, computePrices(0), predictor.colour, 1.2),
    buildLineTrace("actual", actual, "#1c2430", 1.2),
    buildLineTrace("actual", actual.map((close, barIndex) => (Number.isNaN(forecasts[barIndex]) ? NaN : close / previousCloses[barIndex] - 1)), "#c3cad4", 0.8, lowerPanel),
    buildLineTrace(name, forecasts.map(Math.expm1), predictor.colour, 1.1, lowerPanel),
  ];
  const layout = {
    height: 420,
    hovermode: "x unified",
    hoversubplots: "axis",
    xaxis: { title: { text: "Date" }, type: "date", anchor: "y2" },
    yaxis: { title: { text: "Adjusted close" }, hoverformat: ",.5~r", domain: [0.34, 1] },
    yaxis2: { title: { text: "Return" }, tickformat: ".1~%", hoverformat: ".2%", domain: [0, 0.28] },
  };
  return { data, layout };
}

// Returns buy and sell marker traces for tradeIndices. Over 200 markers would obscure the prices, so they start hidden.
function buildTradeMarkers(dates, { trades }, tradeIndices) {
  return [["bought", 1, "triangle-up", "#2a9467"], ["sold", -1, "triangle-down", "#c63d4f"]].map(([name, side, symbol, color]) => {
    const sideIndices = tradeIndices.filter((i) => Math.sign(trades.shares[i]) === side);
    const [x, y] = [sideIndices.map((i) => dates[trades.bar_index[i]]), sideIndices.map((i) => trades.price[i])];
    return { mode: "markers", name, x, y, marker: { symbol, color, size: 8 }, hoverinfo: "skip", visible: tradeIndices.length <= 200 || "legendonly" };
  });
}

// Creates the stock lookup in container, and returns the function that renders its initial stock.
// errorPayload is a table payload with one view for each symbol.
function initStockBlock(container, errorPayload) {
  const findElement = (selector) => container.querySelector(selector);
  const { symbols, predictors, accounts } = lookupData;
  const chart = new ChartWidget(findElement(".prices"));
  const errorTable = new TableWidget(findElement(".errors"), errorPayload.columns);
  const tradeColumns = [{ heading: "Date", kind: "date" }, ...TRADE_COLUMNS, ...createNumberColumns("Shares after", ...(lookupData.has_quoted_prices ? ["Quoted shares", "Quoted price"] : []))];
  const tradeTable = accounts.length && new TableWidget(findElement(".trades"), tradeColumns);
  const predictorMenu = addMenu(chart.toolbar, "Predictor", predictors.map(({ name }) => name), () => showStock(selectedAssetIndex));
  const accountMenu = tradeTable && addMenu(tradeTable.toolbar, "Account", accounts.map(({ name }) => name), () => showStock(selectedAssetIndex));
  let selectedAssetIndex = lookupData.exclusion_reasons.indexOf("");

  // Shows the chart and tables of assetIndex for the selected predictor and account, or why there are none.
  async function showStock(assetIndex) {
    if (assetIndex !== selectedAssetIndex) chart.zoomRanges = {};
    selectedAssetIndex = assetIndex;
    const [symbol, exclusionReason] = [symbols[assetIndex], lookupData.exclusion_reasons[assetIndex]];
    findElement(".status").textContent = exclusionReason ? `${symbol} was not tested: ${exclusionReason}.` : TRUNCATION_NOTICE;
    for (const part of container.querySelectorAll(".part")) part.hidden = Boolean(exclusionReason);
    if (exclusionReason) return;
    const selection = [predictors[predictorMenu.selectedIndex], accounts[accountMenu.selectedIndex] ?? null];
    const [dates, closes, predictor, account] = await unpackArrays([lookupData.dates, lookupData.closes, ...selection]);
    if (assetIndex !== selectedAssetIndex) return;
    findElement(".prices h4").textContent = `${symbol}, forecast against actual`;
    findElement(".errors h4").textContent = `${symbol}, each predictor's error`;
    errorTable.setRows(errorPayload.views[errorPayload.names.indexOf(symbol)] ?? []);
    const sliceAsset = (panel) => panel.subarray(assetIndex * dates.length, (assetIndex + 1) * dates.length);
    const [actual, forecasts, halfWidths] = [closes, predictor.returns, predictor.half_widths].map(sliceAsset);
    const figure = buildStockFigure(dates, predictor, actual, forecasts, halfWidths);
    if (forecasts.every(Number.isNaN)) figure.layout.meta = { caption: `No forecast of ${symbol} by ${predictor.name} can be drawn against a later close.` };
    if (account) {
      const tradeIndices = findIndices(account.trades.asset_index, assetIndex);
      const { bar_index, held, quoted_shares, quoted_price } = account.trades;
      const extraColumns = lookupData.has_quoted_prices ? [held, quoted_shares, quoted_price] : [held];
      const formatCells = (i) => [formatTextCell(dates[bar_index[i]]), ...formatTradeCells(account, i), ...extraColumns.map((column) => formatDecimalCell(column[i]))];
      findElement(".trades h4").textContent = `${symbol}, trades`;
      tradeTable.setRows(tradeIndices.map((i) => ({ cells: formatCells(i) })));
      figure.data.push(...buildTradeMarkers(dates, account, tradeIndices));
    }
    chart.reserveHeight(figure);
    await (chart.figure ? chart.drawFigure(figure) : chart.drawWhenVisible(figure));
  }

  // Shows the symbol that matches query: exactly, else ignoring case, else as the only substring match.
  function searchSymbols(query) {
    const matches = symbols.filter((symbol) => symbol.toLowerCase().includes(query.toLowerCase()));
    const fullMatch = matches.find((symbol) => symbol === query) ?? matches.find((symbol) => symbol.length === query.length);
    if (fullMatch ?? matches.length === 1) return showStock(symbols.indexOf(fullMatch ?? matches[0]));
    findElement(".status").textContent = !query ? "" : matches.length ? `${matches.length} stocks match. Type more of the name.` : `This run has no stock called ${query}.`;
  }

  findElement("datalist").append(...symbols.map((symbol) => new Option(symbol, symbol)));
  findElement("input").oninput = ({ target }) => searchSymbols(target.value.trim());
  lookupHandlers.stock = (symbol) => {
    container.scrollIntoView();
    return searchSymbols((findElement("input").value = symbol));
  };
  return () => showStock(selectedAssetIndex);
}
