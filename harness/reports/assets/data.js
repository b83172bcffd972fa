// The results, unpacked. page.py packs them.

const FIELDS = [
  "id", "suite", "case", "setup", "standing", "word", "stage", "message", "headline", "excuse",
  "seed", "centiseconds", "operators", "overload", "leftOnCpu", "programBytes", "cycles", "error",
  "errorMap", "repeat", "evidence", "earlierAttempts", "firstDeparture", "memory", "estimates",
];
const DATA = JSON.parse(document.getElementById("data").textContent);
const GLYPHS = DATA.glyphs;
// The gravest first.
const STANDINGS = Object.keys(GLYPHS);
const NO_DEVICE = DATA.noDevice;
const NO_OPERATOR = "(not exported)";

class Row {
  constructor(indices) {
    this.indices = indices;
    [this.target, this.settings, this.device, this.kind, this.identity] = this.setup;
    this.kind ??= NO_DEVICE;
    this.rank = STANDINGS.indexOf(this.standing);
  }

  withCase(text) {
    return text.split("\0").join(this.case);
  }

  // Its name in the page's address. It lasts when the report is made again, or merged.
  get key() {
    return this.withCase(this.id) + (this.device ? ` on ${this.device}` : "");
  }
}
FIELDS.forEach((name, place) => Object.defineProperty(Row.prototype, name, {
  get() { return DATA.values[this.indices[place]]; },
}));

function entry(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

// A case that ended before export has no operators, but it may have on another target.
function listUnderOperators(rows) {
  const known = new Map();
  const key = row => `${row.suite}\0${row.case}`;
  for (const row of rows) if (row.operators.length) known.set(key(row), row.operators);
  for (const row of rows) {
    const own = row.operators.length ? row.operators : known.get(key(row)) ?? [NO_OPERATOR];
    row.listedUnder = row.overload ? [row.overload.split(".")[0]] : [...new Set(own)];
  }
}

// A cell of the dtype matrix is named OVERLOAD-DTYPE-DTYPE..., where a scalar is `pyint` or the like.
function readDtypes(row) {
  const labels = row.case.slice(row.overload.length + 1).split("-");
  const first = labels.findIndex(label => !/^(py|none$|$)/.test(label));
  row.dtype = first < 0 ? "scalar" : labels.splice(first, 1)[0];
  row.otherDtypes = labels.join(", ");
}

// A wrong answer is graver than a refusal.
const ROWS = DATA.rows.map(indices => new Row(indices))
  .sort((a, b) => a.rank - b.rank || (b.word === "mismatch") - (a.word === "mismatch"));
listUnderOperators(ROWS);
ROWS.filter(row => row.overload).forEach(readDtypes);
const HAS_DTYPES = ROWS.some(row => row.overload);

// One for each target and kind of device, so that no cell mixes a board's results with a model's.
const LANES = (() => {
  const kinds = new Map();
  for (const row of ROWS) entry(kinds, row.target, () => new Set()).add(row.kind);
  return [...kinds.keys()].sort().flatMap(target => {
    const ran = [...kinds.get(target)].filter(kind => kind !== NO_DEVICE).sort();
    return (ran.length ? ran : [NO_DEVICE]).map(kind => ({target, kind, name: `${target} ${kind}`}));
  });
})();

// What ended before any device counts for every device of its target.
function inLane(row, lane) {
  return row.target === lane.target && (row.kind === NO_DEVICE || row.kind === lane.kind);
}
