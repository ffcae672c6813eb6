// The page of `bench`, and of `bench --compare`, whose rows name their source.
const SERIES_HUES = ["blue", "orange", "green", "purple", "teal", "pink", "gold", "red"];

function groupRows(rows) {
  const groups = new Map();
  for (const row of rows) {
    const name = row.source ? `${row.source}: ${row.device}` : row.device;
    if (!groups.has(name)) groups.set(name, {name, hue: SERIES_HUES[groups.size % SERIES_HUES.length], rows: []});
    groups.get(name).rows.push(row);
  }
  for (const group of groups.values()) group.rows.sort((a, b) => a.threads - b.threads);
  return [...groups.values()];
}

function benchTile({name, rows}) {
  const best = rows.reduce((a, b) => b.images_per_second > a.images_per_second ? b : a);
  const chosen = rows.find(row => row.recommended);
  return [tile(`Best speed on ${name}`, `${figure(best.images_per_second)} images/s`, `with ${counted(best.threads, "thread")}`),
          chosen && tile(`On ${name}, request`, `ncpus=${chosen.threads}`, "the fewest CPUs within 5% of the best speed" +
                         (chosen.with_data || chosen.loaded_images_per_second ? ", loading included" : ""))];
}

function benchCharts(groups) {
  const xTicks = [...new Set(figures.rows.map(row => row.threads))].sort((a, b) => a - b);
  const options = {xName: "threads", xTicks, height: 210, legend: true};
  const line = (group, column, style) => ({...group, points: group.rows.map(row => [row.threads, row[column]]), dots: true, ...style});
  const lines = column => groups.map(group => line(group, column));
  // Each device has its own scale: a GPU's would flatten the CPU's curve.
  const speeds = groups.map(group => chart(`Images per second on ${group.name}, by threads`, [
    line(group, "images_per_second", {name: group.rows[0].with_data ? "with data" : "random data"}),
    line(group, "loaded_images_per_second", {name: "with data", hue: "grey"})], {...options, yName: "images/s"}));
  const budget = {name: "budget", hue: "grey", dashed: true, points: xTicks.map(threads => [threads, threads])};
  return grid(400, speeds, chart("Cores used, by threads", [...lines("cores_used"), budget], {...options, yName: "cores"}),
              chart("GPU utilisation, by threads", lines("gpu_utilisation"), {...options, percent: true, top: 1, yName: "busy"}));
}

function benchTable(groups) {
  const rows = groups.flatMap(group => group.rows.map(row => ({...row, name: group.name})));
  const fastest = Math.max(...rows.map(row => row.images_per_second));
  const column = (title, name, show) => ({title, value: row => row[name], show});
  return card("Timings", faint("the median step; the spread is half the distance between the quartiles"), table([
    column("Device", "name"), column("Threads", "threads", whole),
    column("Images/s", "images_per_second", value => meter(figure(value), value / fastest)),
    column("ms per step", "step_ms", figure), column("Spread", "spread", percent), column("GFLOP/s", "gflops", figure),
    column("Speed-up", "images_per_second", value => `${fixed(2)(value / rows[0].images_per_second)}×`),
    column("Cores", "cores_used", fixed(2)), column("Memory", "peak_rss_mib", value => bytes(value * 2 ** 20)),
    {title: "Whole run", value: row => row.loaded_run_seconds ?? row.run_seconds, show: duration}], rows));
}

function layerCard({name, rows}) {
  const {layers, threads} = rows[rows.length - 1], time = layer => layer.forward_ms + layer.backward_ms;
  if (!layers) return null;
  const total = layers.reduce((sum, layer) => sum + time(layer), 0);
  return card(`Layers on ${name}`, faint(`with ${counted(threads, "thread")}`), table([
    {title: "Layer", value: layer => layer.index, show: index => index < 0 || index === layers.at(-1).index ? "" : index},
    {title: "", value: layer => layer.description},
    {title: "Forward ms", value: layer => layer.forward_ms, show: fixed(3)},
    {title: "Backward ms", value: layer => layer.backward_ms, show: fixed(3)},
    {title: "GFLOP/s", value: layer => layer.gflops || null, show: figure},
    {title: "Share of a step", value: layer => time(layer) / total, show: share => meter(percent(share), share)}], layers));
}

function showBench() {
  const groups = groupRows(figures.rows), distinct = name => [...new Set(figures.rows.map(row => row[name]))].join(" and ");
  show(`${distinct("cfg")} timings`,
    html("header", {}, html("h1", {}, distinct("cfg")),
      html("p", {class: "faint"}, `Training steps: forward, backward and update, in batches of ${distinct("batch")}`)),
    grid(200, groups.flatMap(benchTile)), benchTable(groups), benchCharts(groups), groups.map(layerCard),
    card("Hardware", null, facts(groups.map(({name, rows: [row]}) =>
      [name, `${row.device_name}, on ${row.host}; ${row.libraries}; trainer ${row.version}`]))));
}

if (figures.kind === "bench") showBench();
