// A score, in a run's report and on the page of `eval --save`.
const MOST_CLASS_ROWS = 2000, MOST_LABELLED_CLASSES = 40, MOST_NAMED_BOXES = 6;
const HUES = ["blue", "orange", "green", "purple", "red", "teal", "gold", "pink"];
// These lie on photographs, so they are the same on a dark page.
const BOX_COLOURS = {found: "#35e07c", missed: "#ffd60a", false: "#ff4d5e", duplicate: "#c58bff"};

// A spreadsheet would run a cell that starts like a formula; the apostrophe keeps it text.
function csvLink(titles, rows) {
  const cell = value => typeof value !== "string" ? value ?? ""
    : `"${value.replace(/^\s*[=+\-@]|^[\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const text = "\ufeff" + [titles, ...rows].map(row => row.map(cell).join(",") + "\r\n").join("");
  return html("a", {href: `data:text/csv;charset=utf-8,${encodeURIComponent(text)}`,
                    download: `${figures.name}_classes.csv`}, "Save as CSV");
}

const between = ends => known(ends?.[0]) ? `95% interval ${percent(ends[0])} to ${percent(ends[1])}` : "";

function classCard({classes: plain, thresholds, step, images}) {
  const detector = figures.kind === "detector", headline = detector ? 4 : 2;
  const classes = detector && thresholds ? plain.map((row, i) => [...row, thresholds[i]]) : plain;
  const titles = detector ? ["Class", "Boxes", "Recall", "Precision", "AP@0.5", "AP@0.5:0.95", ...(thresholds ? ["Threshold"] : [])]
                          : ["Class", "Images", "Accuracy", "Precision"];
  const shows = [null, whole, percent, percent, percent, percent, fixed(3)];
  shows[headline] = value => meter(percent(value), value);
  const many = classes.length > MOST_LABELLED_CLASSES;
  const rows = many ? [...classes].sort((a, b) => (a[headline] ?? 2) - (b[headline] ?? 2)).slice(0, MOST_CLASS_ROWS) : classes;
  const order = rows.length < classes.length ? `; the worst ${whole(rows.length)}` : many ? "; worst first" : "";
  return card("By class", [faint(`${step ? `step ${whole(step)}, ` : ""}${counted(images, "image")}${order}`), csvLink(titles, classes)],
    table(titles.map((title, i) => ({title, value: row => row[i], show: shows[i]})), rows),
    !detector && !figures.score.confusion && faint("A confusion matrix is kept for up to 256 classes."));
}

function confusionCard({classes, confusion}) {
  const count = classes.length, labelled = count <= MOST_LABELLED_CLASSES, margin = labelled ? 104 : 0;
  const side = labelled ? Math.max(16, Math.min(64, 420 / count)) : 520 / count, size = side * count;
  const name = i => classes[i][0].length > 14 ? `${classes[i][0].slice(0, 13)}…` : classes[i][0];
  const middle = i => side * (i + 0.5), cells = [];
  for (let i = 0; i < confusion.length; i += 2) {
    const truth = Math.floor(confusion[i] / count), guess = confusion[i] % count, images = confusion[i + 1];
    const share = images / classes[truth][1], depth = 0.06 + 0.94 * Math.sqrt(share);
    cells.push(svg("rect", {x: side * guess, y: side * truth, width: side - labelled, height: side - labelled,
                            rx: 3 * labelled, fill: colour(truth === guess ? "blue" : "orange"), opacity: depth},
      svg("title", {}, `${classes[truth][0]} predicted as ${classes[guess][0]}: ${whole(images)} (${percent(share)})`)));
    if (side >= 26)
      cells.push(svg("text", {x: middle(guess), y: middle(truth) + 4, "text-anchor": "middle",
                              style: `fill: ${colour(depth > 0.7 ? "card" : "ink")}`}, short(images)));
  }
  const labels = labelled && classes.map((_, i) => [
    svg("text", {x: -8, y: middle(i) + 4, "text-anchor": "end"}, name(i)),
    svg("text", {transform: `translate(${middle(i) + 3} ${size + 12}) rotate(-45)`, "text-anchor": "end"}, name(i))]);
  const width = Math.max(size + margin, 480), left = margin + (width - size - margin) / 2;
  return card("Confusion matrix", faint("rows are true classes, columns are predictions"),
    svg("svg", {class: "matrix", viewBox: `${-left} 0 ${width} ${size + 0.8 * margin}`},
      svg("rect", {width: size - labelled, height: size - labelled, rx: 3, fill: colour("page")}), cells, labels));
}

function curveOf(text) {
  const values = text.match(/../g).map(digits => parseInt(digits, 16) / 255);
  return values.map((precision, i) => [i / (values.length - 1), precision]);
}

// With many classes, a list chooses the one to draw beside their mean.
function curveCard({classes, curves}) {
  const lines = classes.map((row, i) => ({name: row[0], boxes: row[1], points: curveOf(curves[i])})).filter(line => line.boxes);
  if (!lines.length) return null;
  const options = {xName: "recall", yName: "precision", height: 300, percent: true, top: 1, xPercent: true, span: [0, 1],
                   xTicks: [0, 0.2, 0.4, 0.6, 0.8, 1], legend: true};
  if (lines.length <= HUES.length)
    return chart("Precision and recall", lines.map((line, i) => ({...line, hue: HUES[i]})), options);
  const mean = lines[0].points.map(([recall], i) => [recall, lines.reduce((sum, line) => sum + line.points[i][1], 0) / lines.length]);
  const choice = html("select", {"aria-label": "Class"}, lines.map(line => html("option", {}, line.name)));
  const plot = html("div", {class: "plot", style: `height: ${options.height}px`});
  choice.onchange = () => drawPlot(plot, [{name: "mean", hue: "grey", dashed: true, points: mean},
                                          {...lines[choice.selectedIndex], hue: "blue"}], options);
  plots.push(choice.onchange);
  return card("Precision and recall", [key("blue", choice), key("grey", "mean of the classes")], plot);
}

// Only the first few wrong boxes get their names, above them and where those cover no other. All have them as tips.
function drawBoxes({boxes, width, height}, names) {
  const size = Math.max(width, height) / 36, placed = [];
  return boxes.map(([result, label, confidence, x, y, w, h]) => {
    const text = confidence ? `${names(label)} ${whole(100 * confidence)}%` : names(label);
    const short = text.length > 20 ? `${text.slice(0, 12)}…${text.slice(-5)}` : text, length = 0.6 * size * short.length;
    const left = (x - w / 2) * width, top = (y - h / 2) * height;
    const at = {x: Math.max(Math.min(left, width - length), 0), y: Math.max(top - size / 4, size), length};
    const named = result !== "found" && placed.length < MOST_NAMED_BOXES &&
      placed.every(other => Math.abs(other.y - at.y) > size || other.x > at.x + length || at.x > other.x + other.length);
    if (named) placed.push(at);
    return svg("g", {"data-result": result}, svg("title", {}, `${result}: ${text}`),
      svg("rect", {x: left, y: top, width: w * width, height: h * height, stroke: BOX_COLOURS[result],
                   "stroke-width": result === "found" ? 1 : 1.8}),
      named && svg("text", {x: at.x, y: at.y, "font-size": size, "stroke-width": size / 4, fill: BOX_COLOURS[result]}, short));
  }).reverse();
}

function mistakeFigure(mistake, names) {
  const {jpeg, heat, width, height, boxes, counts} = mistake;
  const picture = jpeg && svg("svg", {viewBox: `0 0 ${width} ${height}`, role: "img", class: boxes ? "" : "square"},
    svg("image", {width, height, href: `data:image/jpeg;base64,${jpeg}`}),
    boxes && boxes.every(box => box.slice(1).every(known)) && drawBoxes(mistake, names));
  const heatMap = heat && svg("svg", {viewBox: `0 0 ${width} ${height}`, role: "img", class: "square heat"},
    svg("image", {width, height, href: `data:image/jpeg;base64,${heat}`}), svg("title", {}, "Red is where the network looked"));
  const words = boxes
    ? ["missed", "false", "duplicate"].filter(name => counts[name]).map(name => `${whole(counts[name])} ${name}`).join(", ")
    : [html("div", {}, faint("labelled "), names(mistake.label)),
       html("div", {}, faint("predicted "), html("b", {}, names(mistake.predicted)), ` ${percent(mistake.confidence)}`)];
  return html("figure", {}, heat ? html("div", {class: "pair"}, picture, heatMap) : picture, html("figcaption", {}, words, html("div", {class: "faint file"}, mistake.file)));
}

function mistakeCard(title, mistakes, names) {
  if (!mistakes?.length) return null;
  const detector = figures.kind === "detector";
  const meanings = {found: "true box, found", missed: "true box, missed", false: "false box", duplicate: "duplicate box"};
  const aside = !detector ? faint("the most confident wrong answers come first; check whether their labels are right"
    + (mistakes[0].heat ? "; red is where the network looked" : ""))
    : [...Object.entries(meanings).map(([name, meaning]) =>
         html("span", {class: "key"}, html("i", {style: `background: ${BOX_COLOURS[name]}`}), meaning)),
       faint("at each class's threshold; point at a box for its name")];
  return card(title, aside, html("div", {class: "pictures", style: `--least: ${detector ? 320 : mistakes[0].heat ? 260 : 150}px`},
    mistakes.map(mistake => mistakeFigure(mistake, names))));
}

const scoreCards = score => [
  grid(440, classCard(score), score.confusion && confusionCard(score), score.curves && curveCard(score)),
  known(score.best_thresh) && html("p", {class: "faint"},
    `With one threshold for all classes, --thresh ${fixed(3)(score.best_thresh)} is best, and F1 is then ${percent(score.best_f1)}.`),
  mistakeCard("Worst mistakes", score.mistakes, label => score.classes[label][0])];

function termsCard() {
  const detector = figures.kind === "detector", things = detector ? "objects" : "images";
  return card("What the words mean", null, facts([
    ["Loss", "How far the network's answers are from the labels. Lower is better."],
    ["Accuracy", !detector && "The share of the images that get the right class. For one class, this is also called recall."],
    ["Precision", `Of the ${detector ? "boxes" : "answers"} that the network gives for a class, the share that is right.`],
    ["Recall", `Of the true ${things} of a class, the share that the network finds.`],
    ["Interval", "The score on many more images of this kind lies in it, 19 times in 20."],
    ["Balanced accuracy", !detector && "The mean of the classes' accuracies, so that a rare class counts as much as a common one."],
    ["Threshold", detector && "The lowest confidence at which a box of a class counts."],
    ["F1", "One figure that is high only when both precision and recall are high."],
    ["mAP", detector && "AP is the area under a class's curve of precision and recall. mAP is its mean over the classes that are present."],
    ["@0.5", detector && "A box is right if it overlaps the true box by more than this. 0.5:0.95 is the mean of ten such limits."]]));
}

function showEval() {
  const {score} = figures, detector = figures.kind === "detector";
  show(figures.name,
    html("header", {}, html("h1", {}, figures.name), html("p", {class: "faint"}, `${figures.weights} · ${figures.data}`)),
    grid(150, tile(detector ? "mAP@0.5" : "Accuracy", percent(score.headline), `on ${counted(score.images, "image")}; ${between(score.interval)}`),
      !detector && tile("Balanced accuracy", percent(score.balanced_accuracy), `macro F1 ${percent(score.macro_f1)}`),
      detector ? tile("mAP@0.5:0.95", percent(score.second), "with stricter overlaps") : tile("Loss", figure(score.second), "lower is better")),
    score.trained_on > 0 && card("This score is too high", null,
      html("p", {}, `The weights were trained on ${whole(score.trained_on)} of these images, or on copies of them.`)),
    scoreCards(score), termsCard());
}

if (figures.page === "eval") showEval();

