// The list of results, and all that is known of each.

const PAGE_LENGTH = 50;

function resultItem(row) {
  const summary = html("summary", {},
    mark(row.standing),
    html("span", {class: "name"}, html("b", {}, row.case), " ", html("small", {}, row.suite)),
    html("span", {class: "where"}, `${row.target} `, kindBadge(row.kind)),
    row.headline !== null && html("span", {class: "why"},
      html("span", {class: "word", "data-standing": row.standing}, row.word), " ", row.headline));
  const item = html("details", {class: "result", "data-standing": row.standing}, summary);
  item.addEventListener("toggle", () => item.append(resultBody(row)), {once: true});
  return item;
}

function resultBody(row) {
  const lead = {expected: "Expected", waived: "Waived"}[row.standing];
  return html("div", {class: "body"},
    row.excuse && html("p", {class: "excuse"},
      html("b", {}, lead ?? "An expectation says otherwise"), `: ${row.excuse}`),
    html("pre", {class: "message"}, row.message),
    row.errorMap && errorPicture(JSON.parse(row.errorMap)),
    row.repeat && command(row.withCase(row.repeat)),
    row.earlierAttempts.map((attempt, index) => html("pre", {}, `Attempt ${index + 1}: ${attempt}`)),
    facts(row));
}

function command(text) {
  const code = html("code", {}, text);
  const copy = async ({target: button}) => {
    getSelection().selectAllChildren(code);
    // The clipboard is closed to pages that come over plain HTTP.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    button.textContent = copied || document.execCommand("copy") ? "Copied" : "Selected";
  };
  return html("div", {class: "command"}, code, html("button", {type: "button", click: copy}, "Copy"));
}

function facts(row) {
  const pairs = [
    ["stage", row.stage],
    ["device", row.device ?? "none"],
    ...row.identity,
    ...row.settings,
    ["largest error", row.error],
    ["operators", row.operators.join(", ")],
    ["left on the CPU", row.leftOnCpu.join(", ")],
    ["program", row.programBytes && counted(row.programBytes, "byte")],
    ["cycles", row.cycles && number(row.cycles)],
    ["seed", row.seed],
    ["time", row.centiseconds && `${row.centiseconds / 100} s`],
    ["evidence", row.evidence && evidenceLink(row.evidence)],
  ];
  return html("dl", {}, pairs.filter(([, value]) => value)
    .map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

function evidenceLink(folder) {
  const href = `./${folder.split("/").map(encodeURIComponent).join("/")}/log.txt`;
  return html("a", {href}, folder);
}

function errorPicture(map) {
  const planes = map.planes.filter(plane => plane.length);
  if (!planes.length) return null;
  const [rows, columns] = [planes[0].length, planes[0][0].length];
  const room = planes.length > 4 ? 66 : planes.length > 1 ? 130 : 400;
  const side = Math.max(3, Math.min(16, Math.floor(room / columns), Math.floor(160 / rows)));
  const pictures = planes.map((plane, index) => html("div", {},
    svg("svg", {
      width: columns * side, height: rows * side, viewBox: `0 0 ${columns} ${rows}`,
      role: "img", "aria-label": `Errors in plane ${planeName(map, index)}`,
    }, plane.map((line, y) => [...line].map((digit, x) => errorCell(+digit, x, y, side)))),
    map.shape.length > 2 && html("small", {}, planeName(map, index))));
  const scale = map.unit
    ? `Stronger is worse, up to ${+map.largest.toPrecision(3)} ${map.unit}.`
    : "Filled cells are wrong.";
  const merged = map.cell.reduce((a, b) => a * b);
  return html("figure", {class: "errors"},
    html("div", {}, pictures),
    html("figcaption", {},
      `Where the errors lie in output ${map.output}, shape [${map.shape.join(", ")}], `,
      `${map.label}. ${scale}`, merged > 1 && ` A cell shows the worst of ${number(merged)} elements.`));
}

function errorCell(shade, x, y, side) {
  const size = side > 4 ? 1 - 1 / side : 1;
  const paint = shade ? {class: "wrong", "fill-opacity": 0.3 + 0.7 * shade / 9} : {};
  return svg("rect", {x, y, width: size, height: size, ...paint});
}

// The leading indices of a plane, or of the first that it stands for.
function planeName(map, index) {
  let rest = index * map.cell[0];
  const indices = map.shape.slice(0, -2).reverse().map(length => {
    const own = rest % length;
    rest = Math.floor(rest / length);
    return own;
  });
  return `[${indices.reverse().join(", ")}]${map.cell[0] > 1 ? "…" : ""}`;
}

function listResults(rows) {
  const list = byId("list");
  const more = byId("more");
  const extend = () => {
    const shown = list.childElementCount;
    list.append(...rows.slice(shown, shown + PAGE_LENGTH).map(resultItem));
    more.hidden = list.childElementCount >= rows.length;
  };
  list.replaceChildren();
  extend();
  more.onclick = extend;
  if (rows.length === 1 || rows[0]?.rank < STANDINGS.indexOf("passed")) list.firstChild.open = true;
  if (!rows.length) list.append(html("p", {class: "empty"}, "No result fits. Clear some filters."));
  const all = counted(ROWS.length, "result");
  byId("found").textContent = rows.length === ROWS.length ? all : `${number(rows.length)} of ${all}`;
}
