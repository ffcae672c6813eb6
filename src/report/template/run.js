// The report of a training run.
const PART_HUES = {reading: "red", decoding: "orange", augmenting: "gold", uploading: "pink", computing: "blue",
                   exchanging: "purple", validating: "green", saving: "teal", other: "grey"};
const STATE_HUES = {running: "blue", stopped: "orange", finished: "green", failed: "red"};
const MOST_CLASS_ROWS = 2000, MOST_LABELLED_CLASSES = 40;
const when = seconds => new Date(1000 * seconds).toLocaleString(undefined, {dateStyle: "medium", timeStyle: "short"});

function readHistory(csv) {
  const [names, ...rows] = csv.trim().split("\n").map(line => line.split(","));
  return rows.map(row => Object.fromEntries(names.map((name, i) => [name, parseFloat(row[i])])));
}

function runTiles(steps, job) {
  const last = steps[steps.length - 1] || {}, split = Object.values(figures.split);
  const left = (figures.max_batches - figures.step) * figures.batch / job.images_per_second;
  return grid(150,
    figures.best_step > 0 && tile(figures.kind === "detector" ? "Best mAP@0.5" : "Best accuracy",
                                  percent(figures.best_score), `at step ${whole(figures.best_step)}`),
    tile("Training loss", figure(last.average_loss), `after ${figure(figures.epochs)} epochs`),
    tile("Images per second", figure(job.images_per_second), `in batches of ${whole(figures.batch)}`),
    tile("Cores used", fixed(2)(job.cores_used), `of ${job.ranks > 1 ? "each rank's" : "a budget of"} ${job.threads}`),
    tile("Time", duration(split.reduce((a, b) => a + b)),
         figures.state !== "finished" && left > 0 && known(left) ? `about ${duration(left)} left`
                                                                 : `in ${counted(figures.jobs.length, "job")}`));
}

function timeCard(job) {
  const total = Object.values(figures.split).reduce((a, b) => a + b);
  const parts = Object.entries(figures.split).filter(([, seconds]) => seconds >= 0.0005 * total);
  const [finding, ...advice] = job.verdict.split(/(?<=\.) /);
  return card("Where the time goes", null,
    html("p", {class: "verdict"}, finding || "The run is too short for a verdict.", " ", faint(advice.join(" "))),
    html("div", {class: "stack"}, parts.map(([name, seconds]) => html("div",
      {style: `flex: ${1000 * seconds / total}; background: ${colour(PART_HUES[name])}`, title: `${name}: ${duration(seconds)}`}))),
    html("div", {class: "line"}, parts.map(([name, seconds]) => key(PART_HUES[name], `${name} `, faint(percent(seconds / total))))));
}

function runCharts(steps, validations) {
  const line = (rows, column, name, hue, style) => ({name, hue, points: rows.map(row => [row.step, row[column]]), ...style});
  const score = (column, name, hue) => line(validations, column, name, hue, {dots: true});
  const start = Math.min(figures.jobs[0].first_step, steps.length ? steps[0].step : 0);
  const small = {xName: "step", height: 150, span: [start <= 100 ? 0 : start, figures.step],
                 marks: figures.jobs.slice(1).map(job => job.first_step)}, large = {...small, height: 230};
  return [
    grid(400,
      chart("Loss", [line(steps, "loss", "each step", "blue", {pale: true}), line(steps, "average_loss", "training", "blue"),
                     score("validation_loss", "validation", "orange")], {...large, log: true}),
      chart(figures.kind === "detector" ? "Validation mAP" : "Validation accuracy",
            [score("top1", "top-1", "green"), score("map50", "mAP@0.5", "green"), score("map50_95", "mAP@0.5:0.95", "purple")],
            {...large, percent: true, zoom: true})),
    grid(260,
      chart("Learning rate", [line(steps, "learning_rate", "rate", "purple")], small),
      chart("Images per second", [line(steps, "images_per_second", "images/s", "teal")], small),
      chart("Cores", [line(steps, "cores_used", "used", "blue"), line(steps, "threads", "budget", "grey", {dashed: true})], small),
      chart("GPU utilisation", [line(steps, "gpu_utilisation", "busy", "green")], {...small, percent: true, top: 1}))];
}

// A spreadsheet would run a cell that starts like a formula; the apostrophe keeps it text.
function csvLink(titles, rows) {
  const cell = value => typeof value !== "string" ? value ?? ""
    : `"${value.replace(/^\s*[=+\-@]|^[\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const text = "\ufeff" + [titles, ...rows].map(row => row.map(cell).join(",") + "\r\n").join("");
  return html("a", {href: `data:text/csv;charset=utf-8,${encodeURIComponent(text)}`,
                    download: `${figures.name}_classes.csv`}, "Save as CSV");
}

function classCard({classes, step, images}) {
  const detector = figures.kind === "detector", headline = detector ? 4 : 2;
  const titles = detector ? ["Class", "Boxes", "Recall", "Precision", "AP@0.5", "AP@0.5:0.95"]
                          : ["Class", "Images", "Accuracy", "Precision"];
  const shows = [null, whole, percent, percent, percent, percent];
  shows[headline] = value => meter(percent(value), value);
  const many = classes.length > MOST_LABELLED_CLASSES;
  const rows = many ? [...classes].sort((a, b) => (a[headline] ?? 2) - (b[headline] ?? 2)).slice(0, MOST_CLASS_ROWS) : classes;
  const order = rows.length < classes.length ? `; the worst ${whole(rows.length)}` : many ? "; worst first" : "";
  return card("By class", [faint(`step ${whole(step)}, ${counted(images, "image")}${order}`), csvLink(titles, classes)],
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

function jobCards(job) {
  const quoted = word => /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  const command = ({command}) => command.map(quoted).join(" ");
  return [
    figures.jobs.length > 1 && card("Jobs", faint("dotted lines on the charts mark where each resumed"), table([
      {title: "Started", value: row => row.started, show: when},
      {title: "From step", value: row => row.first_step, show: whole},
      {title: "To step", value: row => row.last_step, show: whole},
      {title: "Time", value: row => row.seconds, show: duration},
      {title: "Images/s", value: row => row.images_per_second, show: figure},
      {title: "Threads", value: row => row.threads, show: whole},
      {title: "Bottleneck", value: row => row.bottleneck},
      {title: "Device", value: row => `${row.device_name}, on ${row.host}`},
      {title: "Command", value: command}], figures.jobs)),
    card("How it was run", null, facts([
      ["Command", html("code", {}, command(job))], ["Seed", job.seed], ["Data", job.data],
      ["Network", counted(figures.parameters, "parameter")], ["Schedule", job.schedule],
      ["Device", `${job.device}: ${job.device_name}, on ${job.host}`], ["No GPU", job.fallback_reason],
      ["Budget", `${counted(job.threads, "thread")}${job.ranks > 1 ? ` on each of ${job.ranks} ranks` : ""}, from ${job.threads_source}`], ["Memory", `${bytes(job.peak_bytes)} at most`],
      ["Libraries", job.libraries], ["Versions", job.software]]))];
}

function showRun() {
  const steps = readHistory(figures.steps), job = figures.jobs[figures.jobs.length - 1], {score, state} = figures;
  // A live run rewrites its page within five minutes or a step, and a killed one cannot say that it was.
  const live = state === "running" && Date.now() / 1000 - figures.written < 900;
  if (live) setTimeout(() => location.reload(), 30000);
  const goal = figures.max_batches ? ` of ${whole(figures.max_batches)}` : "";
  show(figures.name,
    html("header", {},
      html("div", {class: "line"}, html("h1", {}, figures.name),
        html("span", {class: "badge", style: `color: ${colour(STATE_HUES[state])}`},
          state === "stopped" ? `stopped ${figures.reason}` : state === "running" && !live ? "running when last written" : state)),
      html("p", {class: "faint"},
        `Step ${whole(figures.step)}${goal} · ${figures.kind} · ${job.device}: ${job.device_name} · ${when(figures.written)}`)),
    state === "failed" && card("Why it failed", null, html("p", {}, figures.reason)),
    runTiles(steps, job), timeCard(job), runCharts(steps, readHistory(figures.validations)),
    score && grid(440, classCard(score), score.confusion && confusionCard(score)), jobCards(job));
}

if (figures.kind !== "bench") showRun();

