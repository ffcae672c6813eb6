// What all pages are made of. Text reaches the document only as text nodes, so users' names can never be markup.
"use strict";
const figures = JSON.parse(document.getElementById("figures").textContent);
const known = Number.isFinite;
const colour = name => `var(--${name})`;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(2)) if (child || child === 0) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const whole = value => known(value) ? Math.round(value).toLocaleString("en") : "–";
const fixed = digits => value => known(value) ? value.toFixed(digits) : "–";
const percent = value => known(value) ? `${(100 * value).toFixed(1)}%` : "–";
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const bytes = value => !known(value) ? "–" : value < 2 ** 30 ? `${whole(value / 2 ** 20)} MiB`
                                                             : `${(value / 2 ** 30).toFixed(1)} GiB`;

function figure(value) {
  if (!known(value) || Math.abs(value) >= 1000) return whole(value);
  const rounded = Number(value.toPrecision(3));
  return rounded && Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

function duration(seconds) {
  if (!known(seconds)) return "–";
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`;
  const rounded = Math.round(seconds), minutes = Math.floor(rounded / 60);
  return minutes < 60 ? `${minutes} min ${rounded % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const card = (title, aside, ...body) =>
  html("section", {class: "card", "aria-label": title}, html("div", {class: "line"}, html("h2", {}, title), aside), body);
const grid = (least, ...cards) =>
  cards.flat().some(Boolean) && html("div", {class: "grid", style: `--least: ${least}px`}, cards);
const faint = text => html("span", {class: "faint"}, text);
const tile = (label, value, detail) => html("div", {class: "card tile"}, faint(label), html("b", {}, value), faint(detail));
const key = (hue, ...text) => html("span", {class: "key"}, html("i", {style: `background: ${colour(hue)}`}), text);
const facts = pairs =>
  html("dl", {}, pairs.filter(pair => pair[1]).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
const meter = (text, share) => [text, html("span", {class: "meter", style: `--share: ${100 * (share || 0)}%`})];

// A column is {title, value(row), show(value)}; one without `show` holds words. Its heading sorts by it.
function table(columns, rows) {
  const body = html("tbody", {}), kind = column => column.show ? {} : {class: "words"};
  const draw = () => fill(body, {}, rows.map(row => html("tr", {}, columns.map(column =>
    html("td", kind(column), (column.show || String)(column.value(row)))))));
  const headings = columns.map(column => {
    const heading = html("th", kind(column), html("button", {title: "Sort"}, column.title));
    heading.onclick = () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1, value = row => column.value(row) ?? -1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      rows = [...rows].sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
      body.replaceChildren();
      draw();
    };
    return heading;
  });
  return html("div", {class: "scroll"}, html("table", {}, html("thead", {}, html("tr", {}, headings)), draw()));
}

// Round numbers that enclose low to high, in about `count` steps.
function roundTicks(low, high, count, leastStep = 0) {
  const rough = Math.max((high - low || Math.abs(high) || 1) / count, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough)), step = power * [1, 2, 5, 10].find(size => size * power >= rough);
  const first = Math.floor(low / step + 1e-9), last = Math.max(Math.ceil(high / step - 1e-9), first + 1);
  return Array.from({length: last - first + 1}, (_, i) => (first + i) * step);
}

function logTicks(low, high) {
  const sizes = high / low > 300 ? [1] : [1, 2, 5], ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.ceil(Math.log10(high)); power++)
    ticks.push(...sizes.map(size => size * 10 ** power));
  return ticks.filter((_, i) => !(ticks[i + 1] <= low) && !(ticks[i - 1] >= high));
}

const short = value => value >= 1e6 ? `${Number((value / 1e6).toPrecision(5))}M` : value >= 1e5 ? `${Number((value / 1e3).toPrecision(5))}k` : figure(value);

function axes(lines, options, width, height) {
  const range = side => {
    const values = lines.flatMap(line => line.points.map(point => point[side]));
    return [Math.min(...values), Math.max(...values)];
  };
  const [low, high] = range(1), [first, last] = options.span || range(0);
  const log = options.log && low > 0 && high / low > 8, warp = log ? Math.log : Number;
  const yTicks = log ? logTicks(low, high)
    : roundTicks(options.zoom ? low : Math.min(low, 0), Math.max(high, options.top || 0), height / 42);
  const xTicks = (options.xTicks || roundTicks(first, last, width / 90, 1)).filter(x => x >= first && x <= last);
  const [bottom, top] = [warp(yTicks[0]), warp(yTicks[yTicks.length - 1])], [left, right] = [options.yName ? 62 : 46, width - 14], floor = height - 37;
  return {xTicks, yTicks, left, right, floor,
          x: value => left + (right - left) * (last > first ? (value - first) / (last - first) : 0.5),
          y: value => floor - (floor - 8) * (warp(value) - bottom) / (top - bottom)};
}

function drawLine(line, {x, y}) {
  const stroke = colour(line.hue), d = "M" + line.points.map(p => `${x(p[0]).toFixed(1)} ${y(p[1]).toFixed(1)}`).join("L");
  const dotted = line.points.length <= (line.dots ? 60 : 1);
  return svg("g", {"data-series": line.name, opacity: line.pale ? 0.22 : 1},
    svg("path", {d, fill: "none", stroke, "stroke-width": line.pale || line.dashed ? 1.2 : 1.8,
                 "stroke-linejoin": "round", "stroke-dasharray": line.dashed ? "5 4" : "none"}),
    dotted && line.points.map(p => svg("circle", {cx: x(p[0]), cy: y(p[1]), r: 3, fill: stroke})));
}

function drawPlot(plot, lines, options) {
  const width = plot.clientWidth, scale = axes(lines, options, width, options.height), {x, y, left, right, floor} = scale;
  const rule = (x1, y1, x2, y2, hue, more) => svg("line", {x1, y1, x2, y2, stroke: colour(hue), ...more});
  const share = value => `${figure(100 * value)}%`, xText = options.xPercent ? share : short, yText = options.percent ? share : short;
  const cursor = rule(0, 8, 0, floor, "grey", {visibility: "hidden"}), tip = html("div", {class: "tip", hidden: ""});
  plot.replaceChildren(svg("svg", {width, height: options.height, role: "img"},
    scale.yTicks.map(tick => [rule(left, y(tick), right, y(tick), "rule"),
      svg("text", {x: left - 7, y: y(tick) + 4, "text-anchor": "end"}, yText(tick))]),
    scale.xTicks.map(tick => svg("text", {x: x(tick), y: floor + 17, "text-anchor": "middle"}, xText(tick))),
    svg("text", {class: "axis", x: (left + right) / 2, y: floor + 33, "text-anchor": "middle"}, options.xName),
    svg("text", {class: "axis", transform: `translate(9 ${floor / 2}) rotate(-90)`, "text-anchor": "middle"}, options.yName),
    (options.marks || []).map(mark => rule(x(mark), 8, x(mark), floor, "grey", {"stroke-dasharray": "2 3"})),
    lines.map(line => drawLine(line, scale)), cursor), tip);
  plot.onpointermove = event => {
    const at = event.clientX - plot.getBoundingClientRect().left, shown = lines.filter(line => !line.pale);
    const nearest = points => points.reduce((a, b) => Math.abs(x(b[0]) - at) < Math.abs(x(a[0]) - at) ? b : a);
    const [place] = nearest(shown.map(line => nearest(line.points)));
    tip.replaceChildren(faint(`${options.xName} ${(options.xPercent ? percent : whole)(place)}`), ...shown.map(line => {
      const point = nearest(line.points), value = (options.percent ? percent : figure)(point[1]);
      return html("div", {}, key(line.hue, `${line.name} `, html("b", {}, value),
                                 point[0] !== place && faint(` at ${whole(point[0])}`)));
    }));
    tip.hidden = false;
    tip.style.left = `${Math.max(0, x(place) > width / 2 ? x(place) - tip.offsetWidth - 10 : x(place) + 10)}px`;
    fill(cursor, {x1: x(place), x2: x(place), visibility: "visible"}, []);
  };
  plot.onpointerleave = () => {
    tip.hidden = true;
    cursor.setAttribute("visibility", "hidden");
  };
}

const plots = [];

// A line is {name, hue, points: [[x, y]]}, and perhaps dots, dashed or pale. A chart without points is left out.
function chart(title, allLines, options) {
  const lines = allLines.map(line => ({...line, points: line.points.filter(point => point.every(known))}))
    .filter(line => line.points.length);
  if (!lines.length) return null;
  const plot = html("div", {class: "plot", style: `height: ${options.height}px`}), named = lines.filter(line => !line.pale);
  plots.push(() => drawPlot(plot, lines, options));
  return card(title, (named.length > 1 || options.legend) && named.map(line => key(line.hue, line.name)), plot);
}

// Plots are drawn at their real size, so that their text is never scaled.
function show(title, ...sections) {
  document.title = `${title} · trainer`;
  const main = fill(document.querySelector("main"), {}, sections), draw = () => plots.forEach(plot => plot());
  draw();
  new ResizeObserver(draw).observe(main);
}

