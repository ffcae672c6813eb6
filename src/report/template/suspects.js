// The page of `train --folds`.
function showSuspects() {
  const {scores, mean, spread, interval, mistakes, names} = figures;
  show(figures.name,
    html("header", {}, html("h1", {}, figures.name), html("p", {class: "faint"}, `Cross-validation in ${scores.length} folds`)),
    grid(150, tile(figures.kind === "detector" ? "Mean mAP@0.5" : "Mean accuracy", percent(mean), between(interval)),
      tile("Spread", percent(spread), `the standard deviation of ${scores.map(percent).join(", ")}`)),
    mistakeCard("Labels that may be wrong", mistakes, label => names[label]),
    html("p", {class: "faint"}, "Each answer is from a model that was not trained on that image. The CSV file beside this page lists more."),
    termsCard());
}

if (figures.page === "suspects") showSuspects();

