// Curves with their ranges, as SVG.
"use strict";

const CHART = { width: 1090, height: 320, left: 76, right: 36, top: 26, bottom: 46 };
const SERIES_COLOURS = 8;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  return fill(node, children);
}

function verticalAxis(axis, series) {
  const points = series.flatMap((curve) => curve.points);
  const least = axis.least ?? 0;
  const most = Math.max(largest(points.map((point) => point.high ?? point.y)), least * 1.05 || 1e-3);
  const step = roundStep((most - least) / 6);
  const first = Math.floor(least / step), last = Math.max(Math.ceil(most / step), first + 1);
  const bottom = CHART.height - CHART.bottom;
  const place = (y) => bottom - ((y / step - first) / (last - first)) * (bottom - CHART.top);
  const marks = [shape("text", { x: 0, y: 12 }, axis.title)];
  for (let tick = first; tick <= last; tick++) {
    const y = place(tick * step);
    marks.push(
      shape("line", { x1: CHART.left, x2: CHART.width - CHART.right, y1: y, y2: y }),
      shape("text", { x: CHART.left - 10, y: y + 4, "text-anchor": "end" }, axis.show(tick * step)),
    );
  }
  return { place, marks };
}

function horizontalAxis(axis) {
  const first = axis.ticks[0].at, span = axis.ticks.at(-1).at - first;
  const width = CHART.width - CHART.left - CHART.right;
  const place = (x) => CHART.left + 12 + (span ? (x - first) / span : 0.5) * (width - 24);
  const label = (x, y, text) => shape("text", { x, y, "text-anchor": "middle" }, text);
  const marks = [label(CHART.left + width / 2, CHART.height - 4, axis.title)];
  let free = -Infinity;
  for (const tick of axis.ticks) {
    const text = String(tick.label).slice(-28), half = 3.6 * text.length + 6;
    if (place(tick.at) - half < free) continue;
    free = place(tick.at) + half;
    marks.push(label(place(tick.at), CHART.height - CHART.bottom + 18, text));
  }
  return { place, marks };
}

// `xAxis` has a title and rising ticks {at, label}. `yAxis` has a title, `show` for its figures, and
// `least` unless it starts at 0. A series has a name and points {x, y, describe, [low, high]}.
function lineChart(xAxis, yAxis, series) {
  const x = horizontalAxis(xAxis), y = verticalAxis(yAxis, series);
  const trace = (points, key) => points.map((point) => `${x.place(point.x)},${y.place(point[key])}`);
  const paintOf = (index) => colour(`series-${index % SERIES_COLOURS}`);
  const bands = series.map(({ points }, index) => {
    const ranged = points.filter((point) => point.high !== undefined);
    const outline = [...trace(ranged, "high"), ...trace(ranged, "low").reverse()].join(" ");
    return shape("polygon", { points: outline, fill: paintOf(index), opacity: 0.12 });
  });
  const curves = series.map(({ points }, index) => {
    const paint = paintOf(index), dashes = 4 * Math.floor(index / SERIES_COLOURS);
    const stroke = { stroke: paint, "stroke-width": 2, "stroke-dasharray": dashes, fill: "none" };
    const dot = { r: 3.5, fill: paint, stroke: "transparent", "stroke-width": 12 };
    const mark = (point) => shape("circle", { cx: x.place(point.x), cy: y.place(point.y), ...dot });
    return [
      shape("polyline", { points: trace(points, "y").join(" "), ...stroke }),
      points.map((point) => withTip(mark(point), point.describe)),
    ];
  });
  const frame = {
    viewBox: `0 0 ${CHART.width} ${CHART.height}`,
    role: "img",
    "aria-label": `${yAxis.title} against ${xAxis.title}`,
  };
  return [
    element("div.scroll", shape("svg", frame, y.marks, x.marks, bands, curves)),
    series[0]?.name && legend(series.map(({ name }, index) => [name, paintOf(index)])),
  ];
}
