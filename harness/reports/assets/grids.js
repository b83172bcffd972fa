// The operator-by-target matrix and the dtype grid.

const DTYPE_ORDER = [
  "bool", "uint8", "int8", "int16", "uint16", "int32", "int64",
  "float16", "bfloat16", "float32", "float64",
];

// Counts by line, then column, then standing.
class Tallies extends Map {
  add(line, column, row) {
    const columns = entry(this, line, () => new Map());
    entry(columns, column, () => STANDINGS.map(() => 0))[row.rank] += 1;
  }

  // Those with the gravest outcomes come first.
  lines() {
    const gravest = new Map([...this].map(([line, columns]) =>
      [line, Math.min(...[...columns.values()].map(counts => counts.findIndex(Boolean)))]));
    return [...this.keys()].sort((a, b) => gravest.get(a) - gravest.get(b) || a.localeCompare(b));
  }
}

function picker(wanted, attributes, ...children) {
  const isPicked = PICKS.every(name => state[name] === (wanted[name] ?? ""));
  return html("button", {
    type: "button", "aria-pressed": isPicked, click: () => pick(isPicked ? {} : wanted, byId("grid")),
    ...attributes,
  }, ...children);
}

function gridCell(counts, name, wanted) {
  if (!counts) return html("td", {});
  const rank = counts.findIndex(Boolean);
  const parts = counts.flatMap((count, index) => count ? `${number(count)} ${STANDINGS[index]}` : []);
  const title = `${name}: ${parts.join(", ")}`;
  const attributes = {class: "cell", "data-standing": STANDINGS[rank], title, "aria-label": title};
  const count = STANDINGS[rank] === "unsupported" ? "" : ` ${counts[rank]}`;
  return html("td", {}, picker(wanted, attributes, GLYPHS[STANDINGS[rank]] + count));
}

function gridLine(name, wanted, cells, className) {
  const head = html("th", {scope: "row"}, picker(wanted, {title: name}, name));
  return html("tr", {class: className}, head, cells);
}

function gridTable(corner, heads, lines) {
  if (!lines.length) return html("p", {class: "empty"}, "Nothing here fits the filters.");
  const columns = heads.map(head => html("th", {scope: "col"}, head));
  return oneTabStop(html("table", {"aria-label": `Results by ${corner.toLowerCase()}`},
    html("thead", {}, html("tr", {}, html("th", {}, corner), columns)), html("tbody", {}, lines)));
}

function operatorMatrix(rows) {
  const tallies = new Tallies();
  const used = new Set();
  for (const row of rows) {
    for (const lane of LANES) {
      if (!inLane(row, lane)) continue;
      used.add(lane);
      for (const operator of row.listedUnder) tallies.add(operator, lane, row);
    }
  }
  const lanes = LANES.filter(lane => used.has(lane));
  const heads = lanes.map(lane => [
    // In two lines, which keeps the columns narrow.
    lane.target.split(/_(.+)/, 2).map((part, line) => html("div", {}, "_".repeat(line) + part)),
    kindBadge(lane.kind) || html("small", {}, "nothing ran"),
  ]);
  const lines = tallies.lines().map(operator => gridLine(operator, {operator}, lanes.map(lane =>
    gridCell(tallies.get(operator).get(lane), `${operator} on ${lane.target}`,
      {operator, lane: lane.name}))));
  byId("grid-note").textContent = "A case counts under each of its operators"
    + (tallies.has(NO_OPERATOR) ? `, or under ${NO_OPERATOR} if it ended before they were known.` : ".");
  byId("grid-targets").replaceChildren();
  byId("grid").replaceChildren(gridTable("Operator", heads, lines));
}

function dtypeGrid(rows) {
  const cells = rows.filter(row => row.overload);
  const lanes = LANES.filter(lane => cells.some(row => inLane(row, lane)));
  const lane = lanes.find(other => other.name === state.grid) ?? lanes[0];
  const overloads = new Tallies();
  const opened = new Tallies();
  const used = new Set();
  for (const row of cells.filter(cell => inLane(cell, lane))) {
    used.add(row.dtype);
    overloads.add(row.overload, row.dtype, row);
    if (row.overload === state.overload && row.otherDtypes) opened.add(row.otherDtypes, row.dtype, row);
  }
  const dtypes = [...new Set([...DTYPE_ORDER, ...used])].filter(dtype => used.has(dtype));
  const line = (tallies, key, name, wanted, className) => gridLine(name, wanted, dtypes.map(dtype =>
    gridCell(tallies.get(key).get(dtype), `${wanted.overload} in ${dtype}`, {...wanted, dtype})),
  className);
  const lines = overloads.lines().flatMap(overload => {
    const wanted = {overload, lane: lane.name};
    const others = overload === state.overload ? [...opened.keys()].sort() : [];
    return [
      line(overloads, overload, overload, wanted),
      ...others.map(otherDtypes =>
        line(opened, otherDtypes, `with ${otherDtypes}`, {...wanted, otherDtypes}, "within")),
    ];
  });
  byId("grid-note").textContent =
    "Columns are the first tensor's dtype. Pick an overload to see its other arguments.";
  byId("grid-targets").replaceChildren(...lanes.map(other => html("button", {
    type: "button", "aria-pressed": other === lane, click: () => pick({grid: other.name}, byId("grid-targets")),
  }, `${other.target} `, kindBadge(other.kind))));
  byId("grid").replaceChildren(gridTable("Overload", dtypes, lines));
}
