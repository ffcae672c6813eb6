// The report of a training run.
const PART_HUES = {reading: "red", decoding: "orange", augmenting: "gold", uploading: "pink", computing: "blue",
                   exchanging: "purple", validating: "green", saving: "teal", other: "grey"};
const STATE_HUES = {running: "blue", stopped: "orange", finished: "green", failed: "red"};
const LEARNING_HUES = {guessing: "red", overfitting: "orange", improving: "blue", settled: "green", unknown: "grey"};
const when = seconds => new Date(1000 * seconds).toLocaleString(undefined, {dateStyle: "medium", timeStyle: "short"});

function readHistory(csv) {
  const [names, ...rows] = csv.trim().split("\n").map(line => line.split(","));
  return rows.map(row => Object.fromEntries(names.map((name, i) => [name, parseFloat(row[i])])));
}

// A job that was killed may have left the figures of an earlier best, and older releases left those of the last score.
function headlineTile() {
  const {score, best_step: step} = figures, name = figures.kind === "detector" ? "mAP@0.5" : "accuracy";
  if (score && score.step !== step && known(score.headline))
    return tile(`Validation ${name}`, percent(score.headline), `at step ${whole(score.step)}`);
  return step > 0 && tile(`Best ${name}`, percent(figures.best_score), [`at step ${whole(step)}`, between(score?.interval)].filter(Boolean).join("; "));
}

const badge = (hue, text) => html("span", {class: "badge", style: `color: ${colour(hue)}`}, text);

function sentences(kind, text, otherwise) {
  const [finding, ...advice] = text.split(/(?<=\.) /);
  return html("p", {class: kind}, finding || otherwise, " ", faint(advice.join(" ")));
}

function runTiles(steps, job) {
  const last = steps[steps.length - 1] || {}, split = Object.values(figures.split);
  const left = (figures.max_batches - figures.step) * figures.batch / job.images_per_second;
  return grid(150,
    headlineTile(),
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
  return card("Where the time goes", null,
    sentences("verdict", job.verdict, "The run is too short for a verdict."),
    html("div", {class: "stack"}, parts.map(([name, seconds]) => html("div",
      {style: `flex: ${1000 * seconds / total}; background: ${colour(PART_HUES[name])}`, title: `${name}: ${duration(seconds)}`}))),
    html("div", {class: "line"}, parts.map(([name, seconds]) => key(PART_HUES[name], `${name} `, faint(percent(seconds / total))))));
}

function runCharts(steps, validations) {
  const line = (rows, column, name, hue, style) => ({name, hue, points: rows.map(row => [row.step, row[column]]), ...style});
  const score = (column, name, hue) => line(validations, column, name, hue, {dots: true});
  const start = Math.min(figures.jobs[0].first_step, steps.length ? steps[0].step : 0);
  const small = {xName: "step", height: 165, span: [start <= 100 ? 0 : start, figures.step],
                 marks: figures.jobs.slice(1).map(job => job.first_step)}, large = {...small, height: 245};
  return [
    grid(400,
      chart("Loss", [line(steps, "loss", "each step", "blue", {pale: true}), line(steps, "average_loss", "training", "blue"),
                     score("validation_loss", "validation", "orange")], {...large, log: true, yName: "loss"}),
      chart(figures.kind === "detector" ? "Validation mAP" : "Validation accuracy",
            [score("top1", "top-1", "green"), score("map50", "mAP@0.5", "green"), score("map50_95", "mAP@0.5:0.95", "purple")],
            {...large, percent: true, zoom: true, yName: figures.kind === "detector" ? "mAP" : "accuracy"})),
    grid(260,
      chart("Learning rate", [line(steps, "learning_rate", "rate", "purple")], {...small, yName: "rate"}),
      chart("Images per second", [line(steps, "images_per_second", "images/s", "teal")], {...small, yName: "images/s"}),
      chart("Cores", [line(steps, "cores_used", "used", "blue"), line(steps, "threads", "budget", "grey", {dashed: true})],
            {...small, yName: "cores"}),
      chart("GPU utilisation", [line(steps, "gpu_utilisation", "busy", "green")], {...small, percent: true, top: 1, yName: "busy"}))];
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
  const learning = state !== "failed" && figures.learning;
  const goal = figures.max_batches ? ` of ${whole(figures.max_batches)}` : "";
  show(figures.name,
    html("header", {},
      html("div", {class: "line"}, html("h1", {}, figures.name),
        badge(state === "finished" && figures.learning !== "settled" ? "grey" : STATE_HUES[state],
          state === "stopped" ? `stopped ${figures.reason}` : state === "running" && !live ? "running when last written" : state),
        learning && badge(LEARNING_HUES[learning], learning)),
      html("p", {class: "faint"},
        `Step ${whole(figures.step)}${goal} · ${figures.kind} · ${job.device}: ${job.device_name} · ${when(figures.written)}`)),
    state === "failed" && card("Why it failed", null, html("p", {}, figures.reason)),
    runTiles(steps, job),
    grid(400, learning && card("How it learns", null, sentences("learning", figures.learning_verdict)), timeCard(job)),
    runCharts(steps, readHistory(figures.validations)), score && scoreCards(score), termsCard(), jobCards(job));
}

if (figures.jobs) showRun();

