// The page of `trainer compare`.
function showComparison() {
  const runs = figures.runs.map((run, i) => ({...run, hue: HUES[i % HUES.length], dashed: i % 16 >= HUES.length}));
  const lines = (part, columns) => runs.map(({run, hue, dashed, curves}) => ({name: run, hue, dashed, dots: part === "validations",
    points: readHistory(curves[part] || "").map(row => [row.step, columns.map(name => row[name]).find(known)])}));
  const options = {xName: "step", height: 280, legend: true};
  const score = runs.every(run => run.kind === "detector") ? "mAP@0.5" : runs.some(run => run.kind === "detector") ? "score" : "accuracy";
  show("Comparison",
    html("header", {}, html("h1", {}, `${counted(runs.length, "run")}`),
      html("p", {class: "faint"}, "The last columns are the settings in which the runs differ.")),
    runs.some(run => run.image_set > 1) && card("These scores cannot be compared", null, html("p", {},
      "They are from different validation images. `trainer compare MODEL MODEL --data PATH` scores two models on the same ones.")),
    card("Runs", null, table([
      {title: "Run", value: run => run.run},
      {title: `Best ${score}`, value: run => run.best_score, show: value => meter(percent(value), value)},
      {title: "95% interval", value: run => known(run.interval?.[0]) ? run.interval.map(percent).join(" to ") : "–"},
      {title: "At step", value: run => run.best_step || null, show: whole},
      {title: "Steps", value: run => run.step, show: whole},
      {title: "Time", value: run => run.seconds, show: duration},
      {title: "Learning", value: run => run.learning, show: word => word || "–"},
      {title: "State", value: run => run.state, show: String},
      ...Object.keys(runs[0]?.settings || {}).map(name => ({title: name, value: run => run.settings[name] ?? "–"}))], runs)),
    grid(400, chart(`Validation ${score}`, lines("validations", ["top1", "map50"]), {...options, percent: true, zoom: true, yName: score}),
      chart("Training loss", lines("steps", ["average_loss"]), {...options, log: true, yName: "loss"})),
    grid(400, chart("Validation loss", lines("validations", ["validation_loss"]), {...options, log: true, yName: "loss"}),
      chart("Learning rate", lines("steps", ["learning_rate"]), {...options, yName: "rate"})));
}

if (figures.page === "compare") showComparison();

