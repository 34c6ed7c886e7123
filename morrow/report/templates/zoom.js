// Adds two-finger zoom and pan to plot. Plotly zooms by dragging, which on a touch screen must scroll the page.
function enablePinchZoom(plot) {
  let gestureStart = null;
  const hasDateAxis = () => plot.layout.xaxis.type === "date";
  const toNumber = (axisValue) => (hasDateAxis() ? parseTimestamp(axisValue) : axisValue);
  const toAxisValue = (number) => (hasDateAxis() ? new Date(number).toISOString().slice(0, -1) : number);
  // Returns the horizontal midpoint of two touches and their distance, as fractions of the plot's width.
  const measurePinch = ({ touches }) => {
    const { left, width } = plot.querySelector(".nsewdrag").getBoundingClientRect();
    const [a, b] = [...touches].map((touch) => [(touch.clientX - left) / width, touch.clientY / width]);
    return { midpoint: (a[0] + b[0]) / 2, distance: Math.hypot(a[0] - b[0], a[1] - b[1]) };
  };
  const handleTouchStart = (event) => {
    // Plotly would interpret the second touch as a double click, and reset the zoom.
    if (event.touches.length > 1) event.stopPropagation();
    gestureStart = event.touches.length === 2 ? { ...measurePinch(event), range: plot.layout.xaxis.range.map(toNumber) } : null;
  };
  const handleTouchMove = (event) => {
    if (!gestureStart || event.touches.length !== 2) return;
    event.preventDefault();
    const { midpoint, distance } = measurePinch(event);
    const [low, high] = gestureStart.range;
    const rangeWidth = ((high - low) * gestureStart.distance) / distance;
    const rangeStart = low + gestureStart.midpoint * (high - low) - midpoint * rangeWidth;
    Plotly.relayout(plot, { "xaxis.range": [rangeStart, rangeStart + rangeWidth].map(toAxisValue) });
  };
  plot.addEventListener("touchstart", handleTouchStart, { capture: true, passive: true });
  plot.addEventListener("touchmove", handleTouchMove, { capture: true, passive: false });
}

// Fits the vertical axes of plot to its visible dates. Plotly keeps the full range, which flattens a short period.
function rescaleToVisibleDates(plot) {
  const [start, end] = plot.layout.xaxis.range.map((bound) => (typeof bound === "string" ? bound.replace("T", " ") : bound));
  const isVisible = (date, barIndex) => (typeof start === "string" ? date >= start && date <= end : barIndex >= start && barIndex <= end);
  const ranges = {};
  for (const [axisId, layoutKey] of [["y", "yaxis"], ["y2", "yaxis2"]]) {
    let [low, high] = [Infinity, -Infinity];
    for (const trace of plot.data) {
      if ((trace.yaxis ?? "y") !== axisId || trace.mode !== "lines" || trace.stackgroup || trace.visible === "legendonly") continue;
      trace.y.forEach((value, barIndex) => {
        if (isVisible(trace.x[barIndex], barIndex) && !Number.isNaN(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
      });
    }
    if (!(low < high)) continue;
    if (plot.layout[layoutKey].type === "log") [low, high] = [low, high].map(Math.log10);
    ranges[`${layoutKey}.range`] = [low - 0.06 * (high - low), high + 0.06 * (high - low)];
  }
  return Plotly.relayout(plot, ranges);
}
