// Renders the charts with Plotly, resizes them with their containers, and exports them as SVG.
const AXIS_TEMPLATE = { gridcolor: "#edf0f3", zeroline: false, automargin: true, ticklabelstandoff: 4, title: { standoff: 8, font: { size: 12 } } };
const LAYOUT_TEMPLATE = {
  font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#39424f" },
  margin: { l: 10, r: 14, t: 8, b: 10 },
  showlegend: true,
  legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal", maxheight: 0.6 },
  hoverlabel: { namelength: -1 },
  xaxis: AXIS_TEMPLATE,
  yaxis: AXIS_TEMPLATE,
};
const PLOTLY_CONFIG = { displayModeBar: false, showTips: false, doubleClick: false };
const PRINT_WIDTH_PX = 716; // The 190 mm inside the margins of A4.
const MOBILE_BREAKPOINT_PX = 600;
const IS_TOUCH_DEVICE = matchMedia("(pointer: coarse)").matches;
const chartWidgets = [];

// A Plotly chart with its toolbar, appended to a container element.
class ChartWidget {
  constructor(container) {
    this.container = container;
    this.zoomRanges = {}; // The range that the user chose, by axis name.
    this.resetButton = Object.assign(createButton("Reset", () => this.resetZoom()), { hidden: true });
    this.toolbar = addToolbar(container, this.resetButton, createButton("SVG", () => this.exportSvg()));
    this.plot = createElement("div", { className: "plot", role: "img" });
    this.caption = createElement("p", { className: "note caption" });
    container.append(this.plot, this.caption);
    enablePinchZoom(this.plot);
    new ResizeObserver(() => requestAnimationFrame(() => this.isPrinting || this.resizePlot())).observe(container);
    chartWidgets.push(this);
  }

  // Reserves the height of figure and shows its caption before it is drawn, to prevent layout shift.
  reserveHeight(figure) {
    this.caption.textContent = figure.layout.meta?.caption ?? "";
    this.plot.style.minHeight = `${this.computeHeight(figure)}px`;
  }

  // Returns a figure's height in pixels. Below the mobile breakpoint, each legend entry takes a row.
  computeHeight({ data, layout }) {
    const legendEntryCount = layout.showlegend === false ? 0 : data.filter((trace) => trace.name && trace.showlegend !== false).length;
    return innerWidth < MOBILE_BREAKPOINT_PX ? 0.85 * layout.height + 19 * legendEntryCount : layout.height;
  }

  // Defers the slow drawing of figure until the plot is near the viewport.
  drawWhenVisible(figure) {
    this.figure ??= figure;
    const observer = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && !this.plot.layout && this.drawFigure(this.figure), { rootMargin: "300px" });
    observer.observe(this.plot);
  }

  // Replaces the plot with figure at width pixels. An axis keeps its zoom if it still has the same title and scale.
  async drawFigure(figure, width = this.container.clientWidth) {
    const describeAxis = ({ title, type }) => `${title?.text} ${type}`;
    for (const axisName in this.zoomRanges) {
      if (describeAxis(figure.layout[axisName]) !== describeAxis(this.figure.layout[axisName])) delete this.zoomRanges[axisName];
    }
    this.figure = figure;
    this.reserveHeight(figure);
    // Given a layout with meta, Plotly would interpret trace names as templates.
    const { meta, ...layout } = { ...structuredClone(figure.layout), width, height: this.computeHeight(figure) };
    const hasDateAxis = layout.xaxis.type === "date";
    if (IS_TOUCH_DEVICE) layout.dragmode = false;
    if (hasDateAxis) {
      for (const axis of [layout.yaxis, layout.yaxis2 ?? {}]) axis.fixedrange = true;
      layout.xaxis.hoverformat = "%Y-%m-%d";
      // On a continuous time axis, nights and weekends would take most of the width.
      if (lookupData.is_intraday) Object.assign(layout.xaxis, { type: "category", categoryorder: "category ascending", nticks: layout.width < MOBILE_BREAKPOINT_PX ? 2 : 5, tickangle: 0 });
    }
    for (const [axisName, range] of Object.entries(this.zoomRanges)) Object.assign(layout[axisName], { range: [...range], autorange: false });
    this.resetButton.hidden = !Object.keys(this.zoomRanges).length;
    this.plot.ariaLabel = getBlockTitle(this.container);
    await Plotly.newPlot(this.plot, figure.data.map((trace) => ({ ...trace })), { template: { layout: LAYOUT_TEMPLATE }, ...layout }, PLOTLY_CONFIG);
    this.plot.on("plotly_relayout", (change) => {
      const isChanged = (axisName) => Object.keys(change).some((key) => key.startsWith(`${axisName}.range`));
      const zoomedAxisNames = (hasDateAxis ? ["xaxis"] : ["xaxis", "yaxis"]).filter(isChanged);
      if (!zoomedAxisNames.length) return;
      for (const axisName of zoomedAxisNames) this.zoomRanges[axisName] = [...this.plot.layout[axisName].range];
      this.resetButton.hidden = false;
      if (hasDateAxis) rescaleToVisibleDates(this.plot);
    });
    if (meta?.selects_date) this.plot.on("plotly_click", ({ points }) => lookupHandlers.date(points[0].x));
    if (hasDateAxis && this.zoomRanges.xaxis) await rescaleToVisibleDates(this.plot);
  }

  // Redraws the current figure at its full range.
  resetZoom() {
    this.zoomRanges = {};
    return this.drawFigure(this.figure);
  }

  // Sets the plot to width pixels, if it has been drawn.
  resizePlot(width = this.container.clientWidth) {
    if (width && this.plot.layout && this.plot.layout.width !== width) Plotly.relayout(this.plot, { width });
  }

  // Switches between print and screen width. Printing does not wait for observers, so a deferred chart is drawn now.
  setPrintMode(isPrinting) {
    this.isPrinting = isPrinting;
    if (this.plot.layout) this.resizePlot(isPrinting ? PRINT_WIDTH_PX : undefined);
    else if (isPrinting && this.figure) this.drawFigure(this.figure, PRINT_WIDTH_PX);
  }

  // Downloads the plot as an SVG file, with the block's title and the figure's caption.
  exportSvg() {
    const titleText = getBlockTitle(this.container);
    const title = { text: escapeHtml(titleText), x: 0.01, y: 1, yanchor: "top", pad: { t: 14 }, font: { size: 16 } };
    if (this.caption.textContent) title.subtitle = { text: escapeHtml(this.caption.textContent), font: { size: 12 } };
    const layout = { ...this.plot.layout, title, margin: { ...LAYOUT_TEMPLATE.margin, t: title.subtitle ? 110 : 90 } };
    const size = { width: 1000, height: this.figure.layout.height + 100 };
    return Plotly.downloadImage({ data: this.plot.data, layout }, { format: "svg", filename: toFileName(titleText), ...size });
  }
}

// Creates a chart block in container, and returns the function that renders its first view.
function initChartBlock(container, { names, views }) {
  const chart = new ChartWidget(container);
  if (container.dataset.menu) addMenu(chart.toolbar, container.dataset.menu, names, async (viewIndex) => chart.drawFigure(await unpackArrays(views[viewIndex])));
  chart.reserveHeight(views[0]);
  return async () => {
    const figure = await unpackArrays(views[0]);
    return container.closest("#answer") ? chart.drawFigure(figure) : chart.drawWhenVisible(figure);
  };
}
